// Reductions and scans along the lines of a value [outer][size][inner].
//
// A team of a wave's lanes takes one segment of a line. Neighbouring lanes read neighbouring
// elements: of one line if inner is 1, and else of several. If lines have several segments,
// merge_segments turns their totals into the result, or into what each segment's scan starts from.
#include "ops/functions.cuh"
#include "ops/indexing.cuh"
#include "ops/order.cuh"

enum Reduction : i32 { Sum, Mean, Max, Min, ArgMax, Product, IntegerSum, IntegerProduct, IntegerMin, IntegerMax };

// Sums and products of F32 are doubles, since their error would otherwise grow with the line.
template <Reduction R>
struct Combiner {
  static DEVICE auto neutral() {
    if constexpr (R == Sum || R == Mean || R == Product) return R == Product ? 1.0 : 0.0;
    else if constexpr (R == Max || R == Min) return R == Max ? -INF : INF;
    else if constexpr (R == ArgMax) return ranking(0, 0);
    else if constexpr (R == IntegerSum || R == IntegerProduct) return u32(R == IntegerProduct);
    else return R == IntegerMin ? 0x7fffffff : -0x7fffffff - 1;
  }

  using Total = decltype(neutral());

  static DEVICE Total of(u32 bits, u32 index) {
    if constexpr (R == ArgMax) return ranking(order_key(__uint_as_float(bits)), index);
    else if constexpr (R < IntegerSum) return __uint_as_float(bits);
    else return bits;
  }

  static DEVICE Total combine(Total a, Total b) {
    if constexpr (R == Max) return strict_max(a, b);
    else if constexpr (R == Min) return strict_min(a, b);
    else if constexpr (R == ArgMax || R == IntegerMax) return a > b ? a : b;
    else if constexpr (R == IntegerMin) return a < b ? a : b;
    else if constexpr (R == Product || R == IntegerProduct) return a * b;
    else return a + b;
  }

  static DEVICE u32 result(Total total, u32 size) {
    if constexpr (R == ArgMax) return ~u32(total);
    else if constexpr (R == Mean) return __float_as_uint(total / size);
    else if constexpr (R < IntegerSum) return __float_as_uint(total);
    else return total;
  }

  // Combines x over a team's members up to this one. They are `spacing` lanes apart.
  static DEVICE Total scan(Total x, u32 member, u32 team, u32 spacing) {
    for (u32 step = 1; step < team; step *= 2) {
      const Total earlier = shuffle_up(x, step * spacing);
      if (member >= step) x = combine(earlier, x);
    }
    return x;
  }
};

template <class Run>
DEVICE void with_combiner(Reduction kind, Run run) {
  switch (kind) {
#define CASE(R) case R: return run(Combiner<R>{})
    CASE(Sum); CASE(Mean); CASE(Max); CASE(Min); CASE(ArgMax); CASE(Product);
    CASE(IntegerSum); CASE(IntegerProduct); CASE(IntegerMin); CASE(IntegerMax);
#undef CASE
  }
}

constexpr int LOADS = 8;  // that a lane has in flight

struct ReduceParams {
  const u32* x;
  u32* out;
  u64* totals;  // [lines][segments], if there are several
  Count lines, size;
  Divisor inner, segments;
  u32 segment_length;
  u32 team_bits;
  Reduction kind;
  i32 running;

  template <class T>
  DEVICE T& total(u32 line, u32 segment) const { return reinterpret_cast<T&>(totals[line * segments.value + segment]); }
};

// A lane's share of a segment.
struct Share {
  const ReduceParams& p;
  u32 team, spacing, member, line, segment;
  u32 start, begin, end;  // the offset of the line, and the segment's indices along it
  bool active;

  DEVICE Share(const ReduceParams& p, u32 wave) : p(p), team(1 << p.team_bits) {
    const u32 teams = WAVE >> p.team_bits, size = p.size.get();
    const bool along = p.inner.value == 1;
    segment = p.segments.peel(wave);
    spacing = along ? 1 : teams;
    member = along ? lane_index() & (team - 1) : lane_index() * team / WAVE;
    line = wave * teams + (along ? lane_index() >> p.team_bits : lane_index() & (teams - 1));
    active = line < p.lines.get();
    u32 outer = line;
    start = p.inner.peel(outer);
    start += outer * size * p.inner.value;
    begin = segment * p.segment_length, end = min(begin + p.segment_length, size);
  }

  // Calls visit(index, bits, present) on every lane, in order along the line.
  template <class Visit>
  DEVICE void read(Visit visit) const {
    for (u32 first = begin; first < end; first += LOADS * team) {
      u32 bits[LOADS];
      const auto index = [&](int i) { return first + i * team + member; };
#pragma unroll
      for (int i = 0; i < LOADS; i++) bits[i] = active && index(i) < end ? p.x[start + index(i) * p.inner.value] : 0;
#pragma unroll
      for (int i = 0; i < LOADS && first + i * team < end; i++) visit(index(i), bits[i], active && index(i) < end);
    }
  }
};

template <class Visit>
DEVICE void each_share(const ReduceParams& p, Visit visit) {
  begin_kernel();
  const u32 waves = ((p.lines.get() << p.team_bits) + WAVE - 1) / WAVE * p.segments.value;
  with_combiner(p.kind, [&](auto combiner) {
    for (u32 wave : wave_range(waves)) visit(combiner, Share(p, wave));
  });
}

KERNEL(reduce, ReduceParams, BLOCK_THREADS) {
  each_share(p, [&]<class C>(C, const Share& s) {
    auto total = C::neutral();
    s.read([&](u32 index, u32 bits, bool present) {
      if (present) total = C::combine(total, C::of(bits, index));
    });
    total = C::scan(total, s.member, s.team, s.spacing);
    if (!s.active || s.member < s.team - 1) return;
    if (p.totals) p.total<typename C::Total>(s.line, s.segment) = total;
    else p.out[s.line] = C::result(total, s.end);
  });
}

// A wave takes a line, and a lane a run of its segments.
KERNEL(merge_segments, ReduceParams, BLOCK_THREADS) {
  begin_kernel();
  const u32 run = ceil_div<u32>(p.segments.value, WAVE), first = lane_index() * run, end = min(first + run, p.segments.value);
  with_combiner(p.kind, [&]<class C>(C) {
    using Total = typename C::Total;
    for (u32 line : wave_range(p.lines.get())) {
      // Returns the combination of the lane's totals with a start, and with `keep` leaves in each what came before it.
      const auto sweep = [&](Total total, bool keep) {
        for (u32 base = first; base < end; base += LOADS) {
          Total loaded[LOADS];
#pragma unroll
          for (int i = 0; i < LOADS; i++) loaded[i] = base + i < end ? p.total<Total>(line, base + i) : C::neutral();
#pragma unroll
          for (int i = 0; i < LOADS; i++) {
            if (keep && base + i < end) p.total<Total>(line, base + i) = total;
            total = C::combine(total, loaded[i]);
          }
        }
        return total;
      };
      const Total so_far = C::scan(sweep(C::neutral(), false), lane_index(), WAVE, 1), before = shuffle_up(so_far, 1);
      if (p.running) sweep(lane_index() > 0 ? before : C::neutral(), true);
      else if (lane_index() == WAVE - 1) p.out[line] = C::result(so_far, p.size.get());
    }
  });
}

KERNEL(scan, ReduceParams, BLOCK_THREADS) {
  each_share(p, [&]<Reduction R>(Combiner<R>, const Share& s) {
    using C = Combiner<R>;
    if constexpr (R == Sum || R >= Product) {
      auto carried = p.totals && s.active ? p.total<typename C::Total>(s.line, s.segment) : C::neutral();
      s.read([&](u32 index, u32 bits, bool present) {
        carried = C::combine(carried, C::scan(present ? C::of(bits, index) : C::neutral(), s.member, s.team, s.spacing));
        if (present) p.out[s.start + index * p.inner.value] = C::result(carried, 0);
        if (s.team > 1) carried = shuffle(carried, lane_index() + (s.team - 1 - s.member) * s.spacing);
      });
    }
  });
}
