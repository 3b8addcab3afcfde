// What the mock of Metal and the compiled kernels know of each other.
#pragma once

typedef struct { unsigned long width, height, depth; } Size;
typedef struct { void* data; unsigned long length; } Binding;

enum { MAX_BINDINGS = 31 };

// Runs a kernel's grid, and leaves a message if it fails.
typedef void (*Runner)(const Binding* bindings, Size groups, Size threads, char* failure, unsigned long capacity);
