// The state of the stand-in's cards: memory, streams, events and planted faults.
#pragma once
#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "fiber.h"

namespace standin {

// The values of CUresult that the stand-in returns.
enum Result {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_IMAGE = 200,
  INVALID_CONTEXT = 201,
  NOT_FOUND = 500,
  NOT_READY = 600,
  ILLEGAL_ADDRESS = 700,
  LAUNCH_OUT_OF_RESOURCES = 701,
  CAPTURE_UNSUPPORTED = 900,
};

// What a card counts; Counts in standin.go has the same order.
struct Counts {
  std::atomic<int64_t> device_bytes, host_bytes, handles, launches, overlapped_launches, replays, products, collectives, calls;
  std::atomic<int64_t> registered_bytes, streamed_bytes;  // of the process's own memory, and copied from there
  std::atomic<int64_t> read_mostly, preferred_side;  // the latest advice on managed pages
};

struct Card;

enum Kind { LOCAL, PINNED, MANAGED };

struct Allocation : Guarded {
  Allocation(size_t bytes, Kind kind) : Guarded(bytes, 256), kind(kind), on_host(kind != LOCAL) {}
  std::atomic<int64_t>& usage(Card* card) const;

  const Kind kind;
  bool on_host;
};

// How a card's writes reach another; Link in standin.go has the same order.
enum Link { UNLINKED, SOUND, SLOW, CORRUPTING };

struct Peer {
  Card* card;
  Link link;
  bool enabled;
};

struct PlantedFault {
  std::string call;
  int calls_to_spare;
  Result result;
};

// A card is also its own primary context.
struct Card {
  int64_t memory;
  int arch, multiprocessors;
  int number, instance;  // of the physical card, and from 1 of a MIG instance on it
  Counts counts{};
  std::atomic<Result> sticky{SUCCESS};

  std::mutex roster;  // guards streams
  std::vector<struct Stream*> streams;

  std::mutex mutex;  // guards what follows
  std::map<const char*, std::unique_ptr<Allocation>> allocations;
  std::map<const char*, size_t> registered;
  std::vector<PlantedFault> faults;
  std::vector<Peer> peers;
  std::string detail;  // of the last failure

  Result fail(Result result, std::string why);
  bool holds(const void* address, size_t bytes, Kind kind);
  bool has_registered(const void* address, size_t bytes);
  std::string uuid() const;
};

// Returns null if there is no such card.
Card* card_at(int ordinal);

Result allocate(void** address, size_t bytes, Kind kind);

// Calls run, with the effects of any link that the parameters point across. It
// returns false if that is to a peer whose access is not enabled.
bool run_with_peers(Card* card, const std::vector<char>& params, const std::function<void()>& run);

// Something that must be given back, and that counts as a leak until it is.
struct Handle {
  explicit Handle(Card* card) : card(card) { card->counts.handles++; }
  ~Handle() { card->counts.handles--; }
  Card* const card;
};

using Work = std::function<void()>;

struct Graph : Handle {
  using Handle::Handle;
  std::shared_ptr<std::vector<Work>> nodes = std::make_shared<std::vector<Work>>();
};

// A stream has a thread of its own, so that its work really is asynchronous.
struct Stream : Handle {
  explicit Stream(Card* card);
  ~Stream();

  // Adds work to the graph that is being captured, or else to the queue.
  void submit(Work work);
  void drain();

  Graph* capture = nullptr;
  std::vector<Stream*> joined;  // to the capture that began here

 private:
  void serve();

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Work> queue;
  bool closing = false;
  std::thread thread;
};

// The card whose context is current on this thread.
extern thread_local Card* current_card;

// Checks what every call with a context checks: that it is the owner's, that it
// is intact, and that no fault is planted in this call.
Result enter(const char* call, const Card* owner);

#define ENTER(owner) \
  if (Result result = enter(__func__, owner)) return result

}  // namespace standin
