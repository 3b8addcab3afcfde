// The functions of NCCL that heddle calls. Like the real ones, a sum waits
// without limit unless its communicator is aborted, and the first call waits for
// the other ranks even in a capture.
#include <algorithm>
#include <set>
#include <utility>

#include "card.h"

using namespace standin;

namespace {

struct Clique {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<const float*> terms;
  std::vector<size_t> counts;
  size_t arrivals = 0;
  bool aborted = false;

  bool meet(std::unique_lock<std::mutex>& lock) {
    const size_t all = (arrivals++ / terms.size() + 1) * terms.size();
    changed.notify_all();
    changed.wait(lock, [&] { return aborted || arrivals >= all; });
    return !aborted;
  }
};

struct Communicator : Handle {
  Communicator(Card* card, int rank, std::shared_ptr<Clique> clique) : Handle(card), rank(rank), clique(clique) {}
  const int rank;
  const std::shared_ptr<Clique> clique;
  bool connected = false;
};

constexpr int INVALID_USAGE = 5;

}  // namespace

extern "C" {

const char* ncclGetErrorString(int) { return "invalid usage"; }

int ncclCommInitAll(Communicator** communicators, int count, const int* devices) {
  if (std::set(devices, devices + count).size() != size_t(count)) return INVALID_USAGE;
  auto clique = std::make_shared<Clique>();
  clique->terms.resize(count), clique->counts.resize(count);
  for (int i = 0; i < count; i++) communicators[i] = new Communicator(current_card = card_at(devices[i]), i, clique);
  return 0;
}

int ncclAllReduce(const float* term, float* out, size_t count, int type, int op, Communicator* communicator, Stream* stream) {
  if (type != 7 || op != 0 || enter(__func__, communicator->card)) return INVALID_USAGE;
  if (!std::exchange(communicator->connected, true)) {
    const auto clique = communicator->clique;
    std::unique_lock lock(clique->mutex);
    if (!clique->meet(lock)) return INVALID_USAGE;
  }
  stream->submit([=, card = stream->card, rank = communicator->rank, clique = communicator->clique] {
    card->counts.collectives++;
    std::unique_lock lock(clique->mutex);
    clique->terms[rank] = term, clique->counts[rank] = count;
    if (!clique->meet(lock)) return;
    std::vector<float> sum(count);
    if (std::ranges::count(clique->counts, count) == std::ssize(clique->counts))
      for (const float* each : clique->terms)
        for (size_t i = 0; i < count; i++) sum[i] += each[i];
    if (clique->meet(lock)) std::ranges::copy(sum, out);
  });
  return 0;
}

int ncclCommDestroy(Communicator* communicator) { return delete communicator, 0; }

int ncclCommAbort(Communicator* communicator) {
  const auto clique = communicator->clique;
  std::lock_guard lock(clique->mutex);
  delete communicator;
  clique->aborted = true;
  return clique->changed.notify_all(), 0;
}

}  // extern "C"
