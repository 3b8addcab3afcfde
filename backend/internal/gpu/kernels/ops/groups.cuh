// The groups of positions that sparse attention sees or skips together.
#pragma once
#include "ops/cache.cuh"

constexpr int GROUP = 4, PAGE_GROUPS = PAGE_TOKENS / GROUP;
