// What the mock of Metal and the compiled kernels know of each other. Go has twins.
#pragma once

typedef struct { unsigned long width, height, depth; } Size;
typedef struct { void* data; unsigned long length; void* start; /* of the whole buffer */ } Binding;

enum { MAX_BINDINGS = 16, MAX_PARAMS = 512 };

// All that a launch is given. Its grid is flattened, since CUDA's is short along y and z.
typedef struct {
  void* buffers[MAX_BINDINGS];
  unsigned long params[MAX_PARAMS / 8];
  unsigned width, height;
} Arguments;

#define GROUP_AT(a, i) uint3{i % a.width, i / a.width % a.height, i / a.width / a.height}

// Runs a kernel's grid, and leaves a message if it fails.
typedef void (*Runner)(const Binding* bindings, Size groups, Size threads, char* failure, unsigned long capacity);
