// The functions of libcuda that heddle calls, and the controls of its tests.
// It is stricter than the real driver wherever that exposes a mistake: copies
// take pinned memory only, and a handle works only in its own context.
#include <dlfcn.h>

#include <chrono>
#include <cstring>
#include <future>
#include <sstream>
#include <utility>

#include "card.h"

using namespace standin;

namespace {

constexpr int DEFAULT_SHARED_BYTES = 48 << 10;

std::mutex cards_mutex;
auto& cards = *new std::deque<Card>;
std::atomic<int> driver_version = 12080;

int shared_limit(const Card* card) { return card->arch >= 90 ? MAX_SHARED_BYTES : 99 << 10; }

struct Event : Handle {
  using Handle::Handle;
  std::shared_future<void> reached;
  Stream* captured_in = nullptr;
};

struct Function {
  Card* card;
  std::string name;
  const Entry* entry;
  int shared_bytes = DEFAULT_SHARED_BYTES;
};

struct Module : Handle {
  using Handle::Handle;
  void* library;
  std::map<std::string, Function> functions;
};

struct LaunchAttribute {
  enum { PROGRAMMATIC_STREAM_SERIALIZATION = 6 };
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {
  Geometry geometry;
  Stream* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

// Like the real calls, this first waits for the whole card.
Result release(const char* address, bool pinned) {
  Card* card = current_card;
  if (!card) return INVALID_CONTEXT;
  std::lock_guard roster(card->roster);
  for (Stream* stream : card->streams) stream->drain();
  std::lock_guard lock(card->mutex);
  auto found = card->allocations.find(address);
  if (found == card->allocations.end() || (found->second->kind == PINNED) != pinned) return INVALID_VALUE;
  found->second->usage(card) -= found->second->size;
  card->allocations.erase(found);
  return card->sticky;
}

Result copy(void* to, const void* from, size_t bytes, Stream* stream, bool to_host) {
  Card* card = stream->card;
  const bool streamed = !to_host && card->has_registered(from, bytes);
  if (!card->holds(to, bytes, to_host ? PINNED : LOCAL) || !(streamed || card->holds(from, bytes, to_host ? LOCAL : PINNED)))
    return card->fail(INVALID_VALUE, "a copy reaches outside its allocations");
  stream->submit([=] { memcpy(to, from, bytes), card->counts.streamed_bytes += streamed * bytes; });
  return SUCCESS;
}

template <class T>
Result destroy(T* handle) {
  Card* card = handle->card;
  if (card != current_card) return INVALID_CONTEXT;
  delete handle;
  return card->sticky;
}

Card& add_card(int64_t memory, int arch, int multiprocessors, int number, int instance) {
  Card& card = cards.emplace_back();
  card.memory = memory, card.arch = arch, card.multiprocessors = multiprocessors;
  card.number = number, card.instance = instance;
  return card;
}

int64_t setting(const char* name, int64_t otherwise) { return getenv(name) ? atoll(getenv(name)) : otherwise; }

// Adds the cards that CUDA_VISIBLE_DEVICES lists by index or by the start of a
// UUID, up to the first name that is unknown. A process gets one MIG instance at most.
void add_visible_cards() {
  const int instances = setting("STANDIN_INSTANCES", 0), parts = std::max(instances, 1);
  std::string all;
  for (int i = 0; i < setting("STANDIN_CARDS", 0); i++) all += std::to_string(i) + ",";
  std::istringstream names(getenv("CUDA_VISIBLE_DEVICES") ?: all);
  std::lock_guard lock(cards_mutex);
  for (std::string name; getline(names, name, ',');) {
    const size_t before = cards.size();
    for (int i = 0; i < setting("STANDIN_CARDS", 0) * parts && cards.size() == before; i++) {
      const Card& card = add_card(setting("STANDIN_MEMORY", int64_t(8) << 30) / parts, 80, 14 / parts, i / parts, instances ? i % parts + 1 : 0);
      if (name != std::to_string(card.number) && !card.uuid().starts_with(name)) cards.pop_back();
    }
    if (cards.size() == before || instances) return;
  }
}

}  // namespace

Card* standin::card_at(int ordinal) {
  std::lock_guard lock(cards_mutex);
  return size_t(ordinal) < cards.size() ? &cards[ordinal] : nullptr;
}

extern "C" {

int standinAddCard(int64_t memory, int arch, int multiprocessors) {
  std::lock_guard lock(cards_mutex);
  return add_card(memory, arch, multiprocessors, cards.size(), 0).number;
}

void standinPlantFault(int ordinal, const char* call, int calls_to_spare, Result result) {
  Card* card = card_at(ordinal);
  std::lock_guard lock(card->mutex);
  card->faults.push_back({call, calls_to_spare, result});
}

void standinCounts(int ordinal, void* counts) { memcpy(counts, &card_at(ordinal)->counts, sizeof(Counts)); }

// A program that loads the stand-in as its driver sets it up through the
// environment: see Environment in standin.go.
Result cuInit(unsigned) {
  static std::once_flag once;
  std::call_once(once, [] {
    driver_version = setting("STANDIN_VERSION", driver_version);
    add_visible_cards();
  });
  return card_at(0) ? SUCCESS : NO_DEVICE;
}

Result cuDriverGetVersion(int* version) { return cuInit(0), *version = driver_version, SUCCESS; }

Result cuGetErrorString(Result result, const char** text) {
  static thread_local std::string message;
  message = result == NO_DEVICE ? "no CUDA-capable device is detected" : "error " + std::to_string(result);
  if (Card* card = current_card) {
    std::lock_guard lock(card->mutex);
    message += ": " + card->detail;
  }
  return *text = message.c_str(), SUCCESS;
}

Result cuDeviceGetCount(int* count) {
  std::lock_guard lock(cards_mutex);
  return *count = cards.size(), SUCCESS;
}

Result cuDeviceGet(int* device, int ordinal) { return *device = ordinal, card_at(ordinal) ? SUCCESS : INVALID_DEVICE; }

Result cuDeviceGetName(char* name, int size, int device) {
  return snprintf(name, size, card_at(device)->instance ? "Stand-in GPU MIG 1g" : "Stand-in GPU"), SUCCESS;
}

Result cuDeviceGetUuid_v2(char (&id)[16], int device) {
  return memset(id, 0, sizeof id), id[0] = card_at(device)->number, id[1] = card_at(device)->instance, SUCCESS;
}

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
  const Card* card = card_at(device);
  switch (attribute) {
    case 10: return *value = 32, SUCCESS;  // WARP_SIZE
    case 16: return *value = card->multiprocessors, SUCCESS;
    case 39: return *value = 2048, SUCCESS;  // MAX_THREADS_PER_MULTIPROCESSOR
    case 75: return *value = card->arch / 10, SUCCESS;
    case 76: return *value = card->arch % 10, SUCCESS;
    case 18: case 100: return *value = 0, SUCCESS;  // no memory in common with the host
    case 89: return *value = 1, SUCCESS;            // CONCURRENT_MANAGED_ACCESS
    case 97: return *value = shared_limit(card), SUCCESS;
  }
  return INVALID_VALUE;
}

Result cuDevicePrimaryCtxRetain(Card** context, int device) { return (*context = card_at(device))->counts.handles++, SUCCESS; }
Result cuDevicePrimaryCtxRelease_v2(int device) { return card_at(device)->counts.handles--, SUCCESS; }
Result cuCtxSetCurrent(Card* context) { return current_card = context, SUCCESS; }

Result cuDevicePrimaryCtxGetState(int device, unsigned*, int* active) { return *active = card_at(device)->counts.handles > 0, SUCCESS; }
Result cuCtxGetLimit(size_t* value, int) { ENTER(current_card); return *value = 0, SUCCESS; }
Result cuCtxSetLimit(int, size_t) { ENTER(current_card); return SUCCESS; }

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  ENTER(current_card);
  *total = current_card->memory;
  *free = *total - current_card->counts.device_bytes;
  return SUCCESS;
}

Result cuMemAlloc_v2(void** address, size_t bytes) { ENTER(current_card); return allocate(address, bytes, LOCAL); }
Result cuMemHostAlloc(void** address, size_t bytes, unsigned) { ENTER(current_card); return allocate(address, bytes, PINNED); }
Result cuMemFree_v2(const char* address) { return release(address, false); }
Result cuMemFreeHost(const char* address) { return release(address, true); }

Result cuMemHostRegister_v2(const char* address, size_t bytes, unsigned) {
  Card* card = current_card;
  ENTER(card);
  if (card->has_registered(address, 1)) return card->fail(INVALID_VALUE, "the memory is registered already");
  std::lock_guard lock(card->mutex);
  return card->counts.registered_bytes += card->registered[address] = bytes, SUCCESS;
}

Result cuMemHostUnregister(const char* address) {
  Card* card = current_card;
  if (!card) return INVALID_CONTEXT;
  std::lock_guard lock(card->mutex);
  auto found = card->registered.extract(address);
  return found ? (card->counts.registered_bytes -= found.mapped(), card->sticky.load()) : INVALID_VALUE;
}

Result cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  ENTER(stream->card);
  return copy(to, from, bytes, stream, false);
}

Result cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
  ENTER(stream->card);
  return copy(to, from, bytes, stream, true);
}

Result cuMemsetD8Async(void* address, unsigned char value, size_t bytes, Stream* stream) {
  ENTER(stream->card);
  if (!stream->card->holds(address, bytes, LOCAL)) return stream->card->fail(INVALID_VALUE, "a fill reaches outside its allocation");
  stream->submit([=] { memset(address, value, bytes); });
  return SUCCESS;
}

Result cuStreamCreate(Stream** stream, unsigned) { ENTER(current_card); return *stream = new Stream(current_card), SUCCESS; }
Result cuStreamDestroy_v2(Stream* stream) { return destroy(stream); }

Result cuStreamSynchronize(Stream* stream) {
  ENTER(stream->card);
  if (stream->capture) return CAPTURE_UNSUPPORTED;
  return stream->drain(), stream->card->sticky;
}

Result cuEventCreate(Event** event, unsigned) { ENTER(current_card); return *event = new Event(current_card), SUCCESS; }
Result cuEventDestroy_v2(Event* event) { return destroy(event); }

Result cuEventRecord(Event* event, Stream* stream) {
  ENTER(stream->card);
  if ((event->captured_in = stream->capture ? stream : nullptr)) return SUCCESS;
  auto promise = std::make_shared<std::promise<void>>();
  event->reached = promise->get_future();
  stream->submit([promise] { promise->set_value(); });
  return SUCCESS;
}

// Only captures need this. Their work is replayed in the order of the calls, which honours every event.
Result cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  ENTER(stream->card);
  Stream* other = event->captured_in;
  if (!other || !other->capture) return stream->card->fail(CAPTURE_UNSUPPORTED, "the event is not part of a capture");
  if (!stream->capture) stream->capture = other->capture, other->joined.push_back(stream);
  return SUCCESS;
}

Result cuEventQuery(Event* event) {
  ENTER(event->card);
  bool pending = event->reached.valid() && event->reached.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  return pending ? NOT_READY : event->card->sticky.load();
}

Result cuEventSynchronize(Event* event) {
  ENTER(event->card);
  if (event->reached.valid()) event->reached.wait();
  return event->card->sticky;
}

// An image is the path of a module that was compiled for the stand-in.
Result cuModuleLoadData(Module** module, const char* image) {
  ENTER(current_card);
  void* library = dlopen(image, RTLD_NOW);
  if (!library) return current_card->fail(INVALID_IMAGE, dlerror());
  (*module = new Module(current_card))->library = library;
  return SUCCESS;
}

Result cuModuleUnload(Module* module) { return destroy(module); }

Result cuModuleGetFunction(Function** function, Module* module, const char* name) {
  ENTER(module->card);
  auto entry = static_cast<const Entry*>(dlsym(module->library, (std::string(name) + "_entry").c_str()));
  if (!entry) return module->card->fail(NOT_FOUND, "named symbol not found");
  *function = &module->functions.try_emplace(name, Function{module->card, name, entry}).first->second;
  return SUCCESS;
}

// A kernel here has no registers or static shared memory to speak of.
Result cuFuncGetAttribute(int* value, int, Function* function) { ENTER(function->card); return *value = 0, SUCCESS; }

Result cuFuncSetAttribute(Function* function, int attribute, int value) {
  ENTER(function->card);
  if (attribute == 9) return SUCCESS;        // PREFERRED_SHARED_MEMORY_CARVEOUT
  if (attribute != 8) return INVALID_VALUE;  // MAX_DYNAMIC_SHARED_SIZE_BYTES
  if (value > shared_limit(function->card)) return function->card->fail(INVALID_VALUE, "more shared memory than the card has");
  return function->shared_bytes = value, SUCCESS;
}

Result cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Function* function, int threads, size_t shared) {
  ENTER(function->card);
  return *blocks = std::min<int>(2048 / threads, shared_limit(function->card) / (shared + 1)), SUCCESS;
}

// The parameters come as a buffer and its size, at extra[1] and extra[3].
Result cuLaunchKernelEx(const LaunchConfig* config, Function* function, void**, void** extra) {
  Card* card = function->card;
  ENTER(card);
  const Geometry geometry = config->geometry;
  const size_t size = *static_cast<size_t*>(extra[3]);
  const unsigned threads = geometry.block.x * geometry.block.y * geometry.block.z;
  const Index grid = geometry.grid;
  if (size != function->entry->params_bytes)
    return card->fail(INVALID_VALUE, "the parameters take " + std::to_string(size) + " bytes, but the kernel's take " + std::to_string(function->entry->params_bytes));
  if (size > 4096) return card->fail(INVALID_VALUE, "the parameters exceed 4 KiB");
  if (grid.x - 1 >= 0x7fffffff || grid.y - 1 >= 0xffff || grid.z - 1 >= 0xffff) return card->fail(INVALID_VALUE, "the grid is empty or too large");
  if (threads - 1 >= std::min<unsigned>(MAX_THREADS, function->entry->max_threads) || geometry.shared_bytes > unsigned(function->shared_bytes))
    return card->fail(LAUNCH_OUT_OF_RESOURCES, "too many threads or too much shared memory");
  bool overlapped = false;
  for (unsigned i = 0; i < config->attribute_count; i++) {
    if (config->attributes[i].id != LaunchAttribute::PROGRAMMATIC_STREAM_SERIALIZATION || card->arch < 90)
      return card->fail(INVALID_VALUE, "a launch attribute that this card lacks");
    overlapped = config->attributes[i].value[0];
  }
  auto bytes = static_cast<const char*>(extra[1]);
  config->stream->submit([=, params = std::vector(bytes, bytes + size)] {
    if (card->sticky) return;
    card->counts.launches++;
    card->counts.overlapped_launches += overlapped;
    std::string failure;
    if (!run_with_peers(card, params, [&] { failure = run_grid(*function->entry, geometry, params.data()); }))
      failure = "it addresses another card without peer access";
    if (!failure.empty()) card->fail(ILLEGAL_ADDRESS, function->name + ": " + failure);
  });
  return SUCCESS;
}

Result cuStreamBeginCapture_v2(Stream* stream, int) {
  ENTER(stream->card);
  if (stream->capture) return CAPTURE_UNSUPPORTED;
  return stream->capture = new Graph(stream->card), SUCCESS;
}

// The capture ends even when this fails.
Result cuStreamEndCapture(Stream* stream, Graph** graph) {
  std::unique_ptr<Graph> captured(std::exchange(stream->capture, nullptr));
  for (Stream* other : std::exchange(stream->joined, {})) other->capture = nullptr;
  ENTER(stream->card);
  return *graph = captured.release(), *graph ? SUCCESS : CAPTURE_UNSUPPORTED;
}

Result cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long) {
  ENTER(graph->card);
  return (*executable = new Graph(graph->card))->nodes = graph->nodes, SUCCESS;
}

Result cuGraphUpload(Graph* executable, Stream*) { ENTER(executable->card); return SUCCESS; }

Result cuGraphLaunch(Graph* executable, Stream* stream) {
  ENTER(executable->card);
  if (stream->card != executable->card) return INVALID_CONTEXT;
  stream->card->counts.replays++;
  stream->submit([nodes = executable->nodes] { for (const Work& node : *nodes) node(); });
  return SUCCESS;
}

Result cuGraphDestroy(Graph* graph) { return destroy(graph); }
Result cuGraphExecDestroy(Graph* executable) { return destroy(executable); }

}  // extern "C"
