// Writes to the KV cache.

inline half saturated(float x) { return half(lesser(greater(x, -65504.0f), 65504.0f)); }

// Rounds up to a block as op.QuantizeCacheBlock does, and returns its scale.
inline half quantize_block(device char* codes, int stride, device const float* x, int count) {
  float peak = 0.0f;
  for (int i = 0; i < count; i++) peak = greater(peak, fabs(x[i]));
  float scale = lesser(peak / 127.0f, 512.0f), inverse = scale > 1e-30f ? 1.0f / scale : 0.0f;
  for (int i = 0; i < count; i++) codes[i * stride] = char(round(fmin(fmax(x[i] * inverse, -127.0f), 127.0f)));
  return half(scale);
}

// A thread takes an element of a key and of its value, or with Q8_0 a block.
kernel void write_cache(constant Paging& p [[buffer(0)]], device half* cache [[buffer(1)]], device const float* keys [[buffer(2)]],
                        device const float* values [[buffer(3)]], device const int* sequences [[buffer(4)]],
                        device const int* positions [[buffer(5)]], device const int* table [[buffer(6)]],
                        device int* fault [[buffer(7)]], POSITION) {
  int e = element_of(group, member), size = p.heads.size, parts = p.blocks > 0 ? p.blocks : size;
  int part = e % parts, head = e / parts, token = head / p.heads.kv_heads;
  if (token >= p.tokens) return;
  int position = checked_index(positions[token], p.table_width * LANES, fault), slot = position % LANES;
  cache += start_of_head(p, pages_of(p, table, sequences[token], fault)[position / LANES], head % p.heads.kv_heads, fault);
  if (p.blocks == 0) {
    cache[part * LANES + slot] = saturated(keys[e]);
    cache[(LANES + slot) * size + part] = saturated(values[e]);
    return;
  }
  int padded = p.blocks * CACHE_BLOCK, d = part * CACHE_BLOCK, count = min(size - d, int(CACHE_BLOCK));
  device char* codes = (device char*)cache;
  device half* scale = cache + LANES * (padded + part) + slot;
  scale[0] = quantize_block(codes + d * LANES + slot, LANES, keys + head * size + d, count);
  scale[LANES * p.blocks] = quantize_block(codes + (LANES + slot) * padded + d, 1, values + head * size + d, count);
}
