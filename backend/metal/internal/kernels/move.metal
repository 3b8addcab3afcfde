// Moves of 32-bit elements.

struct Move {
  int count, rank, from_start, to_start;
  int sizes[MAX_RANK], from_strides[MAX_RANK], to_strides[MAX_RANK];
};

kernel void move_elements(constant Move& p [[buffer(0)]], device const uint* from [[buffer(1)]], device uint* to [[buffer(2)]],
                          POSITION) {
  int e = element_of(group, member);
  if (e >= p.count) return;
  to[p.to_start + walk(e, p.rank, p.sizes, p.to_strides)] = from[p.from_start + walk(e, p.rank, p.sizes, p.from_strides)];
}

struct Fill { int count; float value; };

kernel void fill_elements(constant Fill& p [[buffer(0)]], device float* to [[buffer(1)]], POSITION) {
  int e = element_of(group, member);
  if (e < p.count) to[e] = p.value;
}

// A table [outer][size][inner], and entries [outer][picks][inner].
struct Indexing { int outer, size, inner, picks; };

kernel void gather_entries(constant Indexing& p [[buffer(0)]], device const uint* table [[buffer(1)]],
                           device const int* picks [[buffer(2)]], device uint* entries [[buffer(3)]],
                           device int* fault [[buffer(4)]], POSITION) {
  int e = element_of(group, member), entry = e / p.inner;
  if (entry >= p.outer * p.picks) return;
  entries[e] = table[(entry / p.picks * p.size + checked_index(picks[entry % p.picks], p.size, fault)) * p.inner + e % p.inner];
}

// A thread takes the picks in order, so that of two equal ones the later wins.
kernel void scatter_entries(constant Indexing& p [[buffer(0)]], device uint* table [[buffer(1)]],
                            device const int* picks [[buffer(2)]], device const uint* entries [[buffer(3)]],
                            device int* fault [[buffer(4)]], POSITION) {
  int e = element_of(group, member), outer = e / p.inner, inner = e % p.inner;
  for (int i = 0; i < p.picks && outer < p.outer; i++)
    table[(outer * p.size + checked_index(picks[i], p.size, fault)) * p.inner + inner] = entries[(outer * p.picks + i) * p.inner + inner];
}

// Here there is a pick for each entry's every element.
kernel void gather_elements(constant Indexing& p [[buffer(0)]], device const uint* table [[buffer(1)]],
                            device const int* picks [[buffer(2)]], device uint* entries [[buffer(3)]],
                            device int* fault [[buffer(4)]], POSITION) {
  int e = element_of(group, member);
  if (e >= p.outer * p.picks * p.inner) return;
  entries[e] = table[(e / p.inner / p.picks * p.size + checked_index(picks[e], p.size, fault)) * p.inner + e % p.inner];
}

struct Scattering { Indexing shape; int func, integers; };

// A thread takes the picks of one line in order. lost begins as zeros, and is the
// other half of each element's Sum.
kernel void scatter_elements(constant Scattering& s [[buffer(0)]], device uint* table [[buffer(1)]],
                             device const int* picks [[buffer(2)]], device const uint* entries [[buffer(3)]],
                             device float* lost [[buffer(4)]], device int* fault [[buffer(5)]], POSITION) {
  constant Indexing& p = s.shape;
  int e = element_of(group, member), outer = e / p.inner, inner = e % p.inner;
  for (int i = 0; i < p.picks && outer < p.outer; i++) {
    int from = (outer * p.picks + i) * p.inner + inner;
    int to = (outer * p.size + checked_index(picks[from], p.size, fault)) * p.inner + inner;
    if (s.func != FUNC_Add || s.integers != 0) {
      table[to] = apply_to_bits(s.func, s.integers, entries[from], table[to]);
      continue;
    }
    Sum sum = plus(Sum{as_type<float>(table[to]), lost[to]}, as_type<float>(entries[from]));
    table[to] = as_type<uint>(sum.total);
    lost[to] = sum.lost;
  }
}
