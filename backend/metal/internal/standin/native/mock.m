// Mock Foundation and Metal classes, on GCC's Objective-C runtime. They keep
// Cocoa's rules of ownership, count what is alive, and record any misuse. Kernels
// run through hooks; without them, a dispatch is only recorded.
#include <dlfcn.h>
#include <objc/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "binding.h"

typedef unsigned long NSUInteger;

// What tests read and set. Go has a twin.
struct {
  long objects, bytes, misuses, commits;
  long max_buffer, working_set, lanes;
  long residency_sets;  // whether there are any, as from macOS 15
  long resident_bytes, requests;
  long failing_commit;  // the number of one that is to fail
  Size groups, threads;  // of the latest dispatch
  // Leaves a library's path in result, or a message and returns false.
  long (*compile)(const char* source, char* result, long capacity);
  // If these are set, kernels run on a card, where each buffer has a twin.
  struct {
    long (*kernel)(const char* library, const char* name);
    void (*buffer)(void* start, NSUInteger length, long shared);  // a length of 0 frees it
    void (*dispatch)(id commands, long kernel, const Binding* bindings, const Size* groups, NSUInteger threads);
    void (*copy)(const Binding* to, const Binding* from);
    long (*commit)(id commands, char* failure, long capacity);  // returns nanoseconds
  } card;
} mock = {.max_buffer = 1L << 30, .working_set = 4L << 30, .lanes = 32, .residency_sets = 1};

#define ADD(field, n) __atomic_add_fetch(&mock.field, n, __ATOMIC_SEQ_CST)

static void require(int holds, const char* rule) {
  if (holds) return;
  fprintf(stderr, "Metal mock: %s\n", rule);
  ADD(misuses, 1);
}

enum { POOL_CAPACITY = 4096 };
static __thread id pooled[POOL_CAPACITY];
static __thread long pooled_count, open_pools;

__attribute__((objc_root_class))
@interface NSObject {
  Class isa;
  long references;
}
@end

@implementation NSObject
+ (id)alloc {
  NSObject* object = class_createInstance(self, 0);
  object->references = 1;
  ADD(objects, 1);
  return object;
}
- (id)init { return self; }
- (void)finish {}
- (id)retain {
  require(__atomic_fetch_add(&references, 1, __ATOMIC_SEQ_CST) > 0, "a freed object was retained");
  return self;
}
// The memory is kept, so that a release too many is seen.
- (void)release {
  long left = __atomic_sub_fetch(&references, 1, __ATOMIC_SEQ_CST);
  require(left >= 0, "an object was released too often");
  if (left != 0) return;
  [self finish];
  ADD(objects, -1);
}
- (id)autorelease {
  require(open_pools > 0 && pooled_count < POOL_CAPACITY, "an object was autoreleased with no pool, or a full one");
  return pooled[pooled_count++ % POOL_CAPACITY] = self;
}
@end

void* objc_autoreleasePoolPush(void) {
  open_pools++;
  return pooled + pooled_count;
}

void objc_autoreleasePoolPop(void* token) {
  require(open_pools-- > 0 && (id*)token >= pooled && (id*)token <= pooled + pooled_count, "a pool was popped on another thread");
  while (pooled + pooled_count > (id*)token && pooled_count > 0) [pooled[--pooled_count] release];
}

// It serves as an NSError too.
@interface NSString : NSObject {
  char* text;
}
@end

@implementation NSString
+ (id)stringWithCString:(const char*)contents encoding:(NSUInteger)encoding {
  require(encoding == 4, "the encoding is not UTF-8");
  NSString* string = [self alloc];
  string->text = strdup(contents);
  return [string autorelease];
}
- (void)finish { free(text); }
- (const char*)UTF8String { return text; }
- (id)localizedDescription { return self; }
@end

static id string(const char* text) { return [NSString stringWithCString:text encoding:4]; }

@interface MTLCompileOptions : NSObject {
 @public
  BOOL precise;
}
@end

@implementation MTLCompileOptions
- (void)setFastMathEnabled:(BOOL)fast { precise = !fast; }
- (void)setLanguageVersion:(NSUInteger)version { require(version >= 0x20003, "simdgroup_matrix needs version 2.3"); }
@end

// A buffer ends where an inaccessible page begins.
@interface Buffer : NSObject {
 @public
  char *mapping, *data;
  NSUInteger mapped, length;
  BOOL shared, listed;  // in a residency set
}
@end

@implementation Buffer
- (void*)contents {
  require(shared, "a private buffer has no contents");
  return shared ? data : NULL;
}
// An emptied buffer is kept for ever, so it no longer counts.
- (NSUInteger)setPurgeableState:(NSUInteger)state {
  require(state == 4, "the state is not MTLPurgeableStateEmpty");
  require(!listed, "a buffer in a residency set cannot be emptied");
  ADD(bytes, -length);
  ADD(objects, -1);
  return 2;
}
- (void)finish {
  if (mock.card.buffer) mock.card.buffer(data, 0, shared);
  munmap(mapping, mapped);
  ADD(bytes, -length);
}
@end

@interface MTLResidencySetDescriptor : NSObject
@end

@implementation MTLResidencySetDescriptor
@end

// It retains a buffer until its removal is committed. Its bytes count from a request to the end.
@interface ResidencySet : NSObject {
  Buffer** buffers;
  long count, committed_bytes;
}
@end

@implementation ResidencySet
- (void)addAllocation:(Buffer*)buffer {
  buffers = realloc(buffers, (count + 1) * sizeof *buffers);
  buffers[count++] = [buffer retain];
  buffer->listed = YES;
}
- (void)removeAllocation:(Buffer*)buffer { buffer->listed = NO; }
- (void)commit {
  long kept = committed_bytes = 0;
  for (long i = 0; i < count; i++)
    if (buffers[i]->listed) committed_bytes += (buffers[kept++] = buffers[i])->length;
    else [buffers[i] release];
  count = kept;
}
- (void)requestResidency {
  __atomic_store_n(&mock.resident_bytes, committed_bytes, __ATOMIC_SEQ_CST);
  ADD(requests, 1);
}
- (void)endResidency { __atomic_store_n(&mock.resident_bytes, 0, __ATOMIC_SEQ_CST); }
- (void)finish {
  for (long i = 0; i < count; i++) buffers[i]->listed = NO;
  [self commit];
  free(buffers);
}
@end

// It serves as a function, and as that function's pipeline.
@interface Kernel : NSObject {
 @public
  Runner run;
  long on_card;
}
@end

@implementation Kernel
- (NSUInteger)maxTotalThreadsPerThreadgroup { return 1024; }
- (NSUInteger)threadExecutionWidth { return mock.lanes; }
@end

@interface Library : NSObject {
 @public
  void* code;
  char path[1024];
}
@end

@implementation Library
- (id)newFunctionWithName:(NSString*)name {
  char symbol[256];
  snprintf(symbol, sizeof symbol, "run_%s", [name UTF8String]);
  Runner run = code ? (Runner)dlsym(code, symbol) : NULL;
  if (code && !run) return nil;
  Kernel* kernel = [Kernel alloc];
  kernel->run = run;
  if (mock.card.kernel) kernel->on_card = mock.card.kernel(path, [name UTF8String]);
  return kernel;
}
@end

// It serves as its own encoder, and does its work as it is encoded. Bindings last
// for one dispatch, so that a kernel cannot be lucky with an earlier one's.
@interface CommandBuffer : NSObject {
  Kernel* kernel;
  Binding bindings[MAX_BINDINGS];
  char bytes[MAX_PARAMS];
  BOOL encoding, committed, waited;
  char failure[1024];
  double seconds;
}
@end

@implementation CommandBuffer
- (id)computeCommandEncoder {
  require(!encoding && !committed, "an encoder was begun too late");
  encoding = YES;
  return [[self retain] autorelease];
}
- (id)blitCommandEncoder { return [self computeCommandEncoder]; }
- (void)endEncoding { encoding = NO; }
- (void)setComputePipelineState:(Kernel*)pipeline { kernel = pipeline; }
- (void)setBytes:(const void*)from length:(NSUInteger)length atIndex:(NSUInteger)index {
  require(length <= sizeof bytes && index < MAX_BINDINGS, "setBytes is past its limits");
  bindings[index] = (Binding){memcpy(bytes, from, length), length};
}
- (void)setBuffer:(Buffer*)buffer offset:(NSUInteger)offset atIndex:(NSUInteger)index {
  require(offset < buffer->length && offset % 4 == 0 && index < MAX_BINDINGS, "setBuffer is past its limits");
  [[buffer retain] release];
  bindings[index] = (Binding){buffer->data + offset, buffer->length - offset, buffer->data};
}
- (void)dispatchThreadgroups:(Size)groups threadsPerThreadgroup:(Size)threads {
  require(encoding && kernel && groups.width * groups.height * groups.depth > 0, "a dispatch is empty or has no pipeline");
  mock.groups = groups;
  mock.threads = threads;
  if (kernel->run && !failure[0]) kernel->run(bindings, groups, threads, failure, sizeof failure);
  if (mock.card.dispatch) mock.card.dispatch(self, kernel->on_card, bindings, &groups, threads.width);
  memset(bindings, 0, sizeof bindings);
}
- (void)copyFromBuffer:(Buffer*)from sourceOffset:(NSUInteger)start toBuffer:(Buffer*)to destinationOffset:(NSUInteger)offset size:(NSUInteger)size {
  require(encoding && (start | offset | size) % 4 == 0 && start + size <= from->length && offset + size <= to->length, "a copy is misaligned or too long");
  if (mock.card.copy) mock.card.copy(&(Binding){to->data + offset, size, to->data}, &(Binding){from->data + start, size, from->data});
  else memcpy(to->data + offset, from->data + start, size);
}
- (void)commit {
  require(!encoding && !committed, "a command buffer was committed twice, or while encoding");
  committed = YES;
  seconds = mock.card.commit ? 1e-9 * mock.card.commit(self, failure, sizeof failure) : 0.25;
  if (ADD(commits, 1) == mock.failing_commit) strcpy(failure, "Caused GPU Timeout Error (00000002:kIOGPUCommandBufferCallbackErrorTimeout)");
}
- (void)waitUntilCompleted {
  require(committed, "a wait would never end");
  waited = YES;
}
- (NSUInteger)status { return !waited ? 2 : failure[0] ? 5 : 4; }
- (id)error { return failure[0] ? string(failure) : nil; }
- (double)GPUStartTime { return 100.25; }
- (double)GPUEndTime { return 100.25 + seconds; }
@end

// It serves as its own command queue.
@interface Device : NSObject
@end

@implementation Device
- (id)name { return string("Mock GPU"); }
- (BOOL)supportsFamily:(long)family { return family > 1000 && family <= 1007; }
- (NSUInteger)maxBufferLength { return mock.max_buffer; }
- (unsigned long long)recommendedMaxWorkingSetSize { return mock.working_set; }
- (NSUInteger)currentAllocatedSize { return ADD(bytes, 0); }
- (BOOL)respondsToSelector:(SEL)selector { return mock.residency_sets && class_respondsToSelector(isa, selector); }
- (id)newResidencySetWithDescriptor:(MTLResidencySetDescriptor*)descriptor error:(id*)error {
  require(mock.residency_sets && descriptor, "this macOS has no residency sets, or there is no descriptor");
  return [ResidencySet alloc];
}
- (id)newCommandQueue { return [Device alloc]; }
- (id)commandBuffer { return [[CommandBuffer alloc] autorelease]; }

- (id)newBufferWithLength:(NSUInteger)length options:(NSUInteger)options {
  enum { GUARD = 1 << 16 };
  require(length > 0 && length <= mock.max_buffer && (options == 0 || options == 32), "a buffer's length or options are invalid");
  Buffer* buffer = [Buffer alloc];
  NSUInteger usable = (length + GUARD - 1) & -GUARD;
  buffer->mapping = mmap(NULL, buffer->mapped = usable + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(buffer->mapping + GUARD, usable, PROT_READ | PROT_WRITE);
  buffer->data = buffer->mapping + GUARD + ((usable - length) & -16);
  buffer->shared = options == 0;
  ADD(bytes, buffer->length = length);
  if (mock.card.buffer) mock.card.buffer(buffer->data, length, buffer->shared);
  return buffer;
}

- (id)newLibraryWithSource:(NSString*)source options:(MTLCompileOptions*)options error:(id*)error {
  require(options->precise, "the kernels need fast math to be off");
  char result[8192] = "program_source:1:2: error: planted";
  if (mock.compile ? !mock.compile([source UTF8String], result, sizeof result) : strstr([source UTF8String], "#error") != NULL) {
    *error = string(result);
    return nil;
  }
  Library* library = [Library alloc];
  if (mock.card.kernel) strncpy(library->path, result, sizeof library->path - 1);
  else if (mock.compile) require((library->code = dlopen(result, RTLD_NOW)) != NULL, "a compiled library does not load");
  return library;
}

- (id)newComputePipelineStateWithFunction:(Kernel*)function error:(id*)error {
  Kernel* pipeline = [Kernel alloc];
  pipeline->run = function->run;
  pipeline->on_card = function->on_card;
  return pipeline;
}
@end

id MTLCreateSystemDefaultDevice(void) {
  require(getenv("AGX_RELAX_CDM_CTXSTORE_TIMEOUT") != NULL, "the watchdog was not relaxed before the driver started");
  return [Device alloc];
}
