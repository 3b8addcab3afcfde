#include "card.h"

#include <signal.h>

#include <cstring>

namespace standin {

thread_local Card* current_card;

Result Card::fail(Result result, std::string why) {
  std::lock_guard lock(mutex);
  if (sticky) return sticky;
  detail = std::move(why);
  if (result == ILLEGAL_ADDRESS) sticky = result;
  return result;
}

bool Card::holds(const void* address, size_t bytes, Kind kind) {
  std::lock_guard lock(mutex);
  auto start = static_cast<const char*>(address);
  auto next = allocations.upper_bound(start);
  if (next == allocations.begin()) return false;
  const Allocation& found = *(--next)->second;
  return found.kind == kind && start + bytes <= found.data + found.size;
}

bool Card::has_registered(const void* address, size_t bytes) {
  std::lock_guard lock(mutex);
  auto start = static_cast<const char*>(address);
  auto next = registered.upper_bound(start);
  return next != registered.begin() && (--next, start + bytes <= next->first + next->second);
}

std::string Card::uuid() const {
  char text[41];
  snprintf(text, sizeof text, "%s-%02x%02x0000-0000-0000-0000-000000000000", instance ? "MIG" : "GPU", number & 0xff, instance & 0xff);
  return text;
}

std::atomic<int64_t>& Allocation::usage(Card* card) const { return on_host ? card->counts.host_bytes : card->counts.device_bytes; }

Result allocate(void** address, size_t bytes, Kind kind) {
  constexpr size_t POISON_BYTES = 64 << 20;  // the rest of a larger allocation stays untouched
  Card* card = current_card;
  if (bytes == 0) return card->fail(INVALID_VALUE, "an allocation of no bytes");
  if (bytes > size_t(kind == LOCAL ? card->memory - card->counts.device_bytes : int64_t(1) << 36)) return card->fail(OUT_OF_MEMORY, "out of memory");
  auto allocation = std::make_unique<Allocation>(bytes, kind);
  *address = memset(allocation->data, 0xff, std::min(bytes, POISON_BYTES));
  allocation->usage(card) += bytes;
  std::lock_guard lock(card->mutex);
  card->allocations[allocation->data] = std::move(allocation);
  return SUCCESS;
}

Result enter(const char* call, const Card* owner) {
  Card* card = current_card;
  if (!card || card != owner) return INVALID_CONTEXT;
  card->counts.calls++;
  Result planted = SUCCESS;
  {
    std::lock_guard lock(card->mutex);
    for (PlantedFault& fault : card->faults)
      if ((fault.call.empty() || fault.call == call) && fault.calls_to_spare-- == 0) planted = fault.result;
  }
  return planted ? card->fail(planted, "planted by a test") : card->sticky.load();
}

Stream::Stream(Card* card) : Handle(card), thread(&Stream::serve, this) {
  std::lock_guard lock(card->roster);
  card->streams.push_back(this);
}

Stream::~Stream() {
  {
    std::scoped_lock lock(card->roster, mutex);
    std::erase(card->streams, this);
    closing = true;
  }
  changed.notify_all();
  thread.join();
}

void Stream::submit(Work work) {
  if (capture) return capture->nodes->push_back(std::move(work));
  std::lock_guard lock(mutex);
  queue.push_back(std::move(work));
  changed.notify_all();
}

void Stream::drain() {
  std::unique_lock lock(mutex);
  changed.wait(lock, [&] { return queue.empty(); });
}

void Stream::serve() {
  // Signals that are meant for the Go runtime must not land on a fiber's stack.
  sigset_t blocked;
  sigfillset(&blocked);
  for (int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, number);
  pthread_sigmask(SIG_SETMASK, &blocked, nullptr);

  std::unique_lock lock(mutex);
  for (;;) {
    changed.wait(lock, [&] { return closing || !queue.empty(); });
    if (queue.empty()) return;
    Work& work = queue.front();
    lock.unlock();
    work();
    lock.lock();
    queue.pop_front();
    changed.notify_all();
  }
}

}  // namespace standin
