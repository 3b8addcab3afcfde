// The groups of positions that sparse attention sees or skips together.
#pragma once
#include "ops/cache.cuh"

constexpr int GROUP = 4, PAGE_GROUPS = PAGE_TOKENS / GROUP;

// The most elements of a head, in an index or in sparse attention.
constexpr int MAX_GROUPED_SIZE = 256;
