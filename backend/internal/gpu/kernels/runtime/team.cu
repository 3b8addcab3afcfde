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
#include "port.cuh"

#if PORT_STANDIN
#include <unistd.h>
#endif

constexpr int MAX_MEMBERS = 16;
constexpr int BLOCKS = 64;  // few enough to be resident at once on the smallest share of a card
constexpr int THREADS = 256;  // a tile is four floats for each

// After this come the slots: [2][members - 1][capacity] floats.
struct alignas(256) Mailbox {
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

DEVICE void await_peer(const SumParams& p, int peer, u32 round) {
  Mailbox& mine = *p.mailboxes[p.rank];
  const u64 start = nanoseconds();
  while (i32(shared_word(mine.flags[peer][blockIdx.x]) - round) < 0 && !shared_word(mine.disbanded)) {
    if (nanoseconds() - start > p.patience) {
      for (int m = 0; m < p.members; m++) shared_word(p.mailboxes[m]->disbanded) = 1;
    }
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
    await_peer(p, peer, round);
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

KERNEL(all_reduce, SumParams, THREADS) {
  release_next();
  const i64 elements = p.elements.get(), quads = ceil_div<i64>(elements, 4), first = blockIdx.x * THREADS;
  await_inputs();
  u32 round = p.rounds_done[blockIdx.x];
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
