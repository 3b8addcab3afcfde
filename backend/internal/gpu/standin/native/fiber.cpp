// Blocks run one after another. Within one, a wave runs for as long as any of
// its lanes can, so a missing barrier reads stale data instead of being lucky.
// Odd blocks take waves and lanes in reverse, which exposes the other direction.
#include "fiber.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <vector>

// Saves the callee-saved registers and the stack pointer, and resumes another stack.
extern "C" void switch_stack(void** save, void* resume);
asm(R"(
  .text
  .hidden switch_stack
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace standin {

__thread Thread* self;

namespace {

constexpr int WAVE = 32;
constexpr size_t PAGE = 4096;
constexpr size_t GUARD_BYTES = 16 * PAGE;  // wide enough to catch a stray row
constexpr size_t STACK_BYTES = 64 << 10;
constexpr int SAVED_REGISTERS = 6;
constexpr int COPY_BYTES = 16;

struct Copy {
  void* shared;
  const void* global;
  int group;
};

struct Wave {
  uint64_t live, ready, in_wave_meeting, in_block_meeting;  // a bit for each lane
  const char* call;
  Slot slots[2][WAVE];
};

struct Fiber : Thread {
  void* stack_pointer;
  Wave* wave;
  std::vector<Copy> copies;
  int groups;
};

struct Machine {
  Guarded stacks{MAX_THREADS * STACK_BYTES, PAGE};
  Guarded shared{MAX_SHARED_BYTES, PAGE / 4};
  Fiber fibers[MAX_THREADS];
  Wave waves[MAX_THREADS / WAVE];
  Block block;
  int wave_count, live, at_barrier, votes, tally;
  bool reversed;

  const Entry* kernel;
  const void* params;
  void* scheduler;
  sigjmp_buf abort;
  char failure[512];
  char signal_stack[64 << 10];
};

__thread Machine* machine __attribute__((tls_model("initial-exec")));

Fiber& current() { return *static_cast<Fiber*>(self); }

Wave* ready_wave() {
  for (int i = 0; i < machine->wave_count; i++) {
    Wave& wave = machine->waves[machine->reversed ? machine->wave_count - 1 - i : i];
    if (wave.ready) return &wave;
  }
  return nullptr;
}

// Passes control to a lane that can run, or to the scheduler once all have ended.
inline void yield(void** save, Wave* wave) {
  if (!wave->ready && !(wave = ready_wave())) {
    if (machine->live) trap("a barrier or a shuffle was not reached by all of its threads");
    return switch_stack(save, machine->scheduler);
  }
  int lane = machine->reversed ? 63 - __builtin_clzll(wave->ready) : __builtin_ctzll(wave->ready);
  wave->ready &= ~(uint64_t(1) << lane);
  Fiber& next = machine->fibers[(wave - machine->waves) * WAVE + lane];
  self = &next;
  if (save != &next.stack_pointer) switch_stack(save, next.stack_pointer);
}

void release_wave_if_met(Wave& wave) {
  if (wave.in_wave_meeting != wave.live) return;
  wave.ready |= wave.in_wave_meeting;
  wave.in_wave_meeting = 0;
}

void release_block_if_met() {
  Machine& m = *machine;
  if (m.at_barrier != m.live) return;
  for (int i = 0; i < m.wave_count; i++) {
    m.waves[i].ready |= m.waves[i].in_block_meeting;
    m.waves[i].in_block_meeting = 0;
  }
  m.tally = m.votes;
  m.at_barrier = m.votes = 0;
}

void fiber_main() {
  machine->kernel->run(machine->params);
  Fiber& fiber = current();
  fiber.wave->live &= ~(uint64_t(1) << fiber.lane);
  machine->live--;
  release_wave_if_met(*fiber.wave);
  release_block_if_met();
  yield(&fiber.stack_pointer, fiber.wave);
}

void run_block(Machine& m, int threads, unsigned shared_bytes) {
  memset(m.block.shared, 0xff, shared_bytes);
  m.live = threads;
  m.at_barrier = m.votes = 0;
  for (int i = 0; i < m.wave_count; i++) {
    Wave& wave = m.waves[i];
    wave.live = wave.ready = ~uint64_t(0) >> (64 - std::min(WAVE, threads - i * WAVE));
    wave.in_wave_meeting = wave.in_block_meeting = 0;
  }
  for (int i = 0; i < threads; i++) {
    Fiber& fiber = m.fibers[i];
    fiber.turn = fiber.groups = 0;
    fiber.copies.clear();
    // The stagger spreads the stacks over the cache's sets.
    void** top = reinterpret_cast<void**>(m.stacks.data + (i + 1) * STACK_BYTES - i % 16 * 256);
    top[-2] = reinterpret_cast<void*>(fiber_main);
    fiber.stack_pointer = top - 2 - SAVED_REGISTERS;
  }
  yield(&m.scheduler, ready_wave());
}

struct sigaction host_actions[NSIG];

// Turns a kernel's bad access into an error, and leaves any other to the Go runtime.
void on_signal(int number, siginfo_t* info, void* context) {
  if (!self) return host_actions[number].sa_sigaction(number, info, context);
  char* code = reinterpret_cast<char*>(static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP]);
  Dl_info module{};
  dladdr(code, &module);
  const char* what = number == SIGILL ? "a misaligned access" : number == SIGFPE ? "a division by zero" : "an access out of bounds";
  char why[400];
  snprintf(why, sizeof why, "%s (addr2line -ie %s %#tx)", what, module.dli_fname, code - static_cast<char*>(module.dli_fbase));
  trap(why);
}

std::unique_ptr<Machine> start_machine() {
  static std::once_flag handlers;
  std::call_once(handlers, [] {
    struct sigaction action {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
    sigfillset(&action.sa_mask);
    for (int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigaction(number, &action, &host_actions[number]);
  });
  auto m = std::make_unique<Machine>();
  stack_t stack{m->signal_stack, 0, sizeof m->signal_stack};
  sigaltstack(&stack, nullptr);
  return m;
}

}  // namespace

void meet_wave(const char* call) {
  Fiber& fiber = current();
  Wave& wave = *fiber.wave;
  if (wave.in_wave_meeting && wave.call != call && strcmp(wave.call, call)) trap("the lanes of a wave diverged at a collective");
  wave.call = call;
  wave.in_wave_meeting |= uint64_t(1) << fiber.lane;
  release_wave_if_met(wave);
  yield(&fiber.stack_pointer, &wave);
}

int meet_block(bool vote) {
  Fiber& fiber = current();
  fiber.wave->in_block_meeting |= uint64_t(1) << fiber.lane;
  machine->at_barrier++;
  machine->votes += vote;
  release_block_if_met();
  yield(&fiber.stack_pointer, fiber.wave);
  return machine->tally;
}

unsigned long long& clock() {
  static thread_local unsigned long long now;
  return now;
}

void start_copy(void* shared, const void* global) {
  if ((uintptr_t(shared) | uintptr_t(global)) % COPY_BYTES) trap("an asynchronous copy is not aligned to 16 bytes");
  memset(shared, 0xff, COPY_BYTES);
  current().copies.push_back({shared, global, current().groups});
}

void commit_copies() { current().groups++; }

void await_copies(int pending) {
  Fiber& fiber = current();
  auto copy = fiber.copies.begin();
  for (; copy != fiber.copies.end() && copy->group < fiber.groups - pending; ++copy)
    copy->global ? memcpy(copy->shared, copy->global, COPY_BYTES) : memset(copy->shared, 0, COPY_BYTES);
  fiber.copies.erase(fiber.copies.begin(), copy);
}

void trap(const char* why) {
  Index block = machine->block.index;
  snprintf(machine->failure, sizeof machine->failure, "block (%u, %u, %u), thread %u: %s", block.x, block.y, block.z, self->index.x, why);
  siglongjmp(machine->abort, 1);
}

std::string run_grid(const Entry& kernel, const Geometry& geometry, const void* params) {
  static thread_local std::unique_ptr<Machine> owner = start_machine();
  Machine& m = *(machine = owner.get());
  const Index grid = geometry.grid, size = geometry.block;
  const unsigned threads = size.x * size.y * size.z;
  m.kernel = &kernel;
  m.params = params;
  m.wave_count = (threads + WAVE - 1) / WAVE;
  m.block = {{}, size, grid, m.shared.data + ((m.shared.size - geometry.shared_bytes) & -(PAGE / 4)), false};
  for (unsigned i = 0; i < threads; i++) {
    Fiber& fiber = m.fibers[i];
    fiber.wave = &m.waves[i / WAVE];
    static_cast<Thread&>(fiber) = {{i % size.x, i / size.x % size.y, i / size.x / size.y}, int(i % WAVE), &m.block, {fiber.wave->slots[0], fiber.wave->slots[1]}, 0};
  }
  if (sigsetjmp(m.abort, true)) {
    self = nullptr;
    return m.failure;
  }
  for (uint64_t i = 0; i < uint64_t(grid.x) * grid.y * grid.z; i++) {
    m.block.index = {unsigned(i % grid.x), unsigned(i / grid.x % grid.y), unsigned(i / grid.x / grid.y)};
    m.reversed = i % 2;
    run_block(m, threads, geometry.shared_bytes);
    clock() += threads;
  }
  self = nullptr;
  return m.block.awaited ? "" : "no thread called await_inputs";
}

Guarded::Guarded(size_t bytes, size_t alignment) : size(bytes) {
  const size_t usable = (bytes + PAGE - 1) & -PAGE;
  mapped = usable + 2 * GUARD_BYTES;
  mapping = static_cast<char*>(mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  mprotect(mapping + GUARD_BYTES, usable, PROT_READ | PROT_WRITE);
  data = mapping + GUARD_BYTES + ((usable - bytes) & -alignment);
}

Guarded::~Guarded() { munmap(mapping, mapped); }

}  // namespace standin
