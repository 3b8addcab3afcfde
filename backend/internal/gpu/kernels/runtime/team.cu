// The sum of one term from each member of a team, with no trip to the host.
//
// Every member has a mailbox that the others can write: in its own memory, or in
// the host's. A block sends its tiles of the term to each peer, then raises its
// flag there to the number of rounds that it has done, and waits for the peers'
// flags in its own mailbox. Only writes cross the link, and each does so once.
//
// Tile t always belongs to block t % BLOCKS, so the blocks need know nothing of
// each other. A term that is larger than a slot takes several rounds. Rounds
// alternate between two sets of slots: a peer can be at most one round ahead,
// since it waits for this member's flag at each.
//
// A term of a token or two is sent as letters instead: eight bytes, which arrive
// whole, hold a float and its round. That needs no flag and neither fence.
#include "port.cuh"

#if PORT_STANDIN
#include <unistd.h>
#endif

constexpr int MAX_MEMBERS = 16;
constexpr int BLOCKS = 64;  // few enough to be resident at once on the smallest share of a card
constexpr int THREADS = 256;  // a tile is four floats for each
constexpr int LETTER_QUADS = 2048;

// After this come the slots: [2][members - 1][capacity] floats.
struct alignas(256) Mailbox {
  u64 letters[2][MAX_MEMBERS][4][LETTER_QUADS];
  u32 flags[MAX_MEMBERS][BLOCKS];
  u32 disbanded;  // someone gave up waiting, so slots may have been overwritten unread
};

struct SumParams {
  Mailbox* mailboxes[MAX_MEMBERS];
  u32* rounds_done;  // for each block, in this member's own memory
  const float* term;
  const float* addend;  // added to the sum; like term, it may be null
  float* out;
  Count elements;
  i64 capacity;  // a multiple of BLOCKS tiles, unless it holds every term
  u64 patience;  // nanoseconds
  Fault fault;
  i32 members, rank;
  i32 one_card;  // then the cheaper fence serves
};

DEVICE float4* slot(const SumParams& p, int to, int from, u32 round) {
  const int index = (round % 2) * (p.members - 1) + from - (from > to);
  return reinterpret_cast<float4*>(reinterpret_cast<float*>(p.mailboxes[to] + 1) + index * p.capacity);
}

DEVICE void fence(const SumParams& p) { p.one_card ? __threadfence() : __threadfence_system(); }

DEVICE volatile u32& shared_word(u32& word) { return word; }

DEVICE float4 add(float4 a, float4 b) { return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w); }

// Reads what a peer wrote, past every cache that may hold an older round's.
DEVICE float4 load_mail(const float4* address) {
#if PORT_CUDA
  return __ldcv(address);
#else
  auto parts = reinterpret_cast<const volatile float*>(address);
  return make_float4(parts[0], parts[1], parts[2], parts[3]);
#endif
}

// Values are padded to four floats. Adding negative zero changes no number.
DEVICE float4 quad_or_nothing(const float* values, i64 i) {
  return values ? reinterpret_cast<const float4*>(values)[i] : make_float4(-0.0f, -0.0f, -0.0f, -0.0f);
}

// Returns when something has arrived, or raises the fault once the team is disbanded.
template <class Arrived>
DEVICE void await_mail(const SumParams& p, Arrived arrived) {
  constexpr int POLLS = 64;  // between looks at the clock
  const u64 start = nanoseconds();
  for (;;) {
    for (int i = 0; i < POLLS; i++)
      if (arrived()) return;
    if (nanoseconds() - start > p.patience)
      for (int m = 0; m < p.members; m++) shared_word(p.mailboxes[m]->disbanded) = 1;
    if (shared_word(p.mailboxes[p.rank]->disbanded)) return p.fault.raise();
#if PORT_STANDIN
    usleep(100), standin::clock() += 100'000;
#endif
  }
}

// Tells the peers that this block's share of a round is with them, and waits for theirs.
DEVICE void meet(const SumParams& p, u32 round) {
  __syncthreads();
  const int peer = threadIdx.x;
  const bool speaks = peer < p.members && peer != p.rank;
  if (speaks) {
    fence(p);
    shared_word(p.mailboxes[peer]->flags[p.rank][blockIdx.x]) = round;
  }
  if (peer == p.rank) p.rounds_done[blockIdx.x] = round;
  sync_wave();  // every flag is raised before any is awaited
  if (speaks) {
    await_mail(p, [&] { return i32(shared_word(p.mailboxes[p.rank]->flags[peer][blockIdx.x]) - round) >= 0; });
    fence(p);
  }
  __syncthreads();
}

// Writes no element past the count.
DEVICE void store_quad(float* out, i64 i, i64 elements, float4 quad) {
  if (4 * i + 4 <= elements) {
    reinterpret_cast<float4*>(out)[i] = quad;
    return;
  }
  out[4 * i] = quad.x;
  if (4 * i + 1 < elements) out[4 * i + 1] = quad.y;
  if (4 * i + 2 < elements) out[4 * i + 2] = quad.z;
}

DEVICE void sum_by_letters(const SumParams& p, i64 elements, u32 round) {
  const int i = blockIdx.x * THREADS + threadIdx.x;
  const bool inside = 4 * i < elements;
  auto letter = [&](int to, int from, int part) -> volatile u64& { return p.mailboxes[to]->letters[round % 2][from][part][i]; };
  const float4 mine = quad_or_nothing(inside ? p.term : nullptr, i), addend = quad_or_nothing(inside ? p.addend : nullptr, i);
  const float parts[4] = {mine.x, mine.y, mine.z, mine.w};
  for (int peer = 0; peer < p.members; peer++) {
    if (!inside || peer == p.rank) continue;
#pragma unroll
    for (int j = 0; j < 4; j++) letter(peer, p.rank, j) = u64(round) << 32 | __float_as_uint(parts[j]);
  }
  __syncthreads();  // every thread has read the round, and has sent before any waits
  if (threadIdx.x == 0) p.rounds_done[blockIdx.x] = round;
  if (!inside) return;

  float4 total = quad_or_nothing(nullptr, 0);
  for (int m = 0; m < p.members; m++) {
    float4 term = mine;
    if (m != p.rank)
      await_mail(p, [&] {
        const u64 x = letter(p.rank, m, 0), y = letter(p.rank, m, 1), z = letter(p.rank, m, 2), w = letter(p.rank, m, 3);
        term = make_float4(__uint_as_float(x), __uint_as_float(y), __uint_as_float(z), __uint_as_float(w));
        return x >> 32 == round && y >> 32 == round && z >> 32 == round && w >> 32 == round;
      });
    total = add(total, term);
  }
  store_quad(p.out, i, elements, add(total, addend));
}

DEVICE void sum_by_slots(const SumParams& p, i64 elements, u32 round) {
  const i64 quads = ceil_div<i64>(elements, 4), first = blockIdx.x * THREADS;
  for (i64 base = 0; base + first < quads; base += p.capacity / 4) {
    const i64 length = min(quads - base, p.capacity / 4);
    round++;
    for (i64 i = first + threadIdx.x; i < length; i += BLOCKS * THREADS) {
      const float4 mine = quad_or_nothing(p.term, base + i);
      for (int peer = 0; peer < p.members; peer++)
        if (peer != p.rank) slot(p, peer, p.rank, round)[i] = mine;
    }
    meet(p, round);
    for (i64 i = first + threadIdx.x; i < length; i += BLOCKS * THREADS) {
      const float4 mine = quad_or_nothing(p.term, base + i), addend = quad_or_nothing(p.addend, base + i);
      float4 total = quad_or_nothing(nullptr, 0);
      for (int m = 0; m < p.members; m++) total = add(total, m == p.rank ? mine : load_mail(slot(p, p.rank, m, round) + i));
      store_quad(p.out, base + i, elements, add(total, addend));
    }
  }
  if (threadIdx.x == 0 && shared_word(p.mailboxes[p.rank]->disbanded)) p.fault.raise();
}

KERNEL(all_reduce, SumParams, THREADS) {
  release_next();
  const i64 elements = p.elements.get();
  const bool disbanded = __syncthreads_or(shared_word(p.mailboxes[p.rank]->disbanded));
  await_inputs();
  if (disbanded) return p.fault.raise();
  if (4 * blockIdx.x * THREADS >= elements) return;
  const u32 done = p.rounds_done[blockIdx.x];
  elements <= 4 * LETTER_QUADS ? sum_by_letters(p, elements, done + 1) : sum_by_slots(p, elements, done);
}
