// The functions for shares of a card, peers, managed memory and NVML, after
// NVIDIA's documentation of them.
#include <algorithm>
#include <cstring>
#include <utility>

#include "card.h"

using namespace standin;

namespace {

// CUdevResource.
struct Resource {
  char opaque[96];
  unsigned multiprocessors;
  char rest[44];
};

constexpr Result PEER_ACCESS_ALREADY_ENABLED = Result(704), PEER_ACCESS_UNSUPPORTED = Result(217);

Allocation* managed_at(Card* card, const char* address) {
  auto found = card->allocations.find(address);
  return found != card->allocations.end() && found->second->kind == MANAGED ? found->second.get() : nullptr;
}

Peer* link_to(Card* card, const Card* other) {
  auto found = std::ranges::find(card->peers, other, &Peer::card);
  return found == card->peers.end() ? nullptr : &*found;
}

}  // namespace

// Pointers are found by their value, since the stand-in does not know a kernel's parameters.
bool standin::run_with_peers(Card* card, const std::vector<char>& params, const std::function<void()>& run) {
  std::unique_lock lock(card->mutex);
  const auto peers = card->peers;
  lock.unlock();
  for (const Peer& peer : peers)
    for (size_t at = 0; at + sizeof(char*) <= params.size(); at += sizeof(char*)) {
      char* address;
      memcpy(&address, &params[at], sizeof address);
      if (!peer.card->holds(address, 1, LOCAL)) continue;
      if (!peer.enabled) return false;
      if (peer.link == SLOW) std::this_thread::sleep_for(std::chrono::milliseconds(10));
      run();
      if (peer.link == CORRUPTING) *address ^= 1;
      return true;
    }
  return run(), true;
}

extern "C" {

void standinLink(int from, int to, Link link) {
  Card* card = card_at(from);
  std::lock_guard lock(card->mutex);
  card->peers.push_back({card_at(to), link, false});
}

Result cuDeviceCanAccessPeer(int* possible, int from, int to) {
  ENTER(card_at(from));
  std::lock_guard lock(current_card->mutex);
  const Peer* peer = link_to(current_card, card_at(to));
  return *possible = peer && peer->link != UNLINKED, SUCCESS;
}

Result cuCtxEnablePeerAccess(Card* other, unsigned) {
  ENTER(current_card);
  std::lock_guard lock(current_card->mutex);
  Peer* peer = link_to(current_card, other);
  if (!peer || peer->link == UNLINKED) return PEER_ACCESS_UNSUPPORTED;
  return std::exchange(peer->enabled, true) ? PEER_ACCESS_ALREADY_ENABLED : SUCCESS;
}

Result cuDeviceGetDevResource(int device, Resource* resource, int) {
  return resource->multiprocessors = card_at(device)->multiprocessors, SUCCESS;
}

// Sizes are rounded up to a multiple of 8 from Hopper on, and of 2 before.
Result cuDriverGetVersion(int*);

Result cuDevSmResourceSplitByCount(Resource* parts, unsigned* count, const Resource* whole, Resource*, unsigned flags, unsigned size) {
  ENTER(current_card);
  int version;
  if (cuDriverGetVersion(&version); flags && version < 12050) return INVALID_VALUE;
  const unsigned step = current_card->arch >= 90 ? 8 : 2;
  size = (size + step - 1) / step * step;
  *count = std::min(*count, whole->multiprocessors / size);
  for (unsigned i = 0; i < *count; i++) parts[i].multiprocessors = size;
  return SUCCESS;
}

Result cuDevResourceGenerateDesc(void** description, Resource*, unsigned) { ENTER(current_card); return *description = nullptr, SUCCESS; }
Result cuGreenCtxCreate(Handle** green, void*, int device, unsigned) { ENTER(card_at(device)); return *green = new Handle(current_card), SUCCESS; }
Result cuCtxFromGreenCtx(Card** context, Handle* green) { ENTER(green->card); return *context = green->card, SUCCESS; }
Result cuGreenCtxDestroy(Handle* green) { return delete green, SUCCESS; }

// Like the real call, this takes nothing from the card until pages move there.
Result cuMemAllocManaged(void** address, size_t bytes, unsigned) { ENTER(current_card); return allocate(address, bytes, MANAGED); }

Result cuMemPrefetchAsync(const char* address, size_t, int device, Stream* stream) {
  ENTER(stream->card);
  std::lock_guard lock(current_card->mutex);
  Allocation* pages = managed_at(current_card, address);
  if (!pages) return INVALID_VALUE;
  pages->usage(current_card) -= pages->size;
  pages->on_host = device < 0;
  pages->usage(current_card) += pages->size;
  return SUCCESS;
}

Result cuMemAdvise(const char* address, size_t, int advice, int device) {
  ENTER(current_card);
  std::lock_guard lock(current_card->mutex);
  if (!managed_at(current_card, address)) return INVALID_VALUE;
  Counts& counts = current_card->counts;
  if (advice <= 2) counts.read_mostly = advice == 1;
  else counts.preferred_side = advice == 4 ? 0 : device < 0 ? -1 : 1;
  return SUCCESS;
}

// STANDIN_NVML_DENIED is a container that may not use the library.
int nvmlInit_v2() { return getenv("STANDIN_NVML_DENIED") ? 4 : 0; }
const char* nvmlErrorString(int result) { return result == 4 ? "Insufficient Permissions" : "Not Found"; }

int nvmlDeviceGetHandleByUUID(const char* uuid, Card** card) {
  for (int i = 0; (*card = card_at(i)); i++)
    if ((*card)->uuid() == uuid) return 0;
  return 6;
}

int nvmlDeviceGetMemoryInfo(Card* card, int64_t (&bytes)[3]) {
  return bytes[0] = card->memory, bytes[2] = card->counts.device_bytes, bytes[1] = bytes[0] - bytes[2], 0;
}

// An instance has no sensors of its own: the result 3 is "not supported".
int nvmlDeviceGetUtilizationRates(Card* card, unsigned (&percent)[2]) { return percent[0] = 25, card->instance ? 3 : 0; }
int nvmlDeviceGetPowerUsage(Card* card, unsigned* milliwatts) { return *milliwatts = 70'500, card->instance ? 3 : 0; }
int nvmlDeviceGetTotalEnergyConsumption(Card* card, int64_t* millijoules) { return *millijoules = 1000 + card->counts.launches, card->instance ? 3 : 0; }

}  // extern "C"
