// What the stand-in driver and the modules that it loads know of each other.
#pragma once

#pragma GCC visibility push(default)
namespace standin {

struct Index { unsigned x, y, z; };

// The most bytes that a lane contributes to one exchange within its wave.
constexpr int EXCHANGE_BYTES = 32;
struct alignas(EXCHANGE_BYTES) Slot { unsigned char bytes[EXCHANGE_BYTES]; };

struct Block {
  Index index, size, grid;
  void* shared;
  bool awaited;  // whether a thread has called await_inputs
};

// The part of a fiber that kernels read.
struct Thread {
  Index index;
  int lane;
  Block* block;
  Slot* slots[2];  // the wave's; exchanges alternate, so that each needs one meeting
  int turn;
};

// Each kernel exports one of these under its own name.
struct Entry {
  void (*run)(const void* params);
  unsigned params_bytes;
  int max_threads;
};

extern __thread Thread* self __attribute__((tls_model("initial-exec")));

// Waits for the rest of the wave, which must arrive from the same kind of call.
void meet_wave(const char* call);

// Waits for the rest of the block, and returns how many threads voted true.
int meet_block(bool vote);

// A stream's time, which is made up so that tests of timing give one result: a
// kernel takes a nanosecond for each of its threads.
unsigned long long& clock();

void start_copy(void* shared, const void* global);
void commit_copies();
void await_copies(int pending);

// Ends the launch as a hardware exception would.
[[noreturn]] void trap(const char* why);

}  // namespace standin
#pragma GCC visibility pop
