#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "_cgo_export.h"

static _Atomic int done;

// run gives its thread a signal stack of the given size, if any, above a guard page.
static void *run(void *size) {
	if (size) {
		char *pages = mmap(0, 4096 + (size_t)size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		stack_t stack = {.ss_sp = pages + 4096, .ss_size = (size_t)size};
		if (mprotect(pages, 4096, PROT_NONE) || sigaltstack(&stack, 0)) abort();
	}
	compute();
	done = 1;
	return 0;
}

void computeOnThread(long size) {
	pthread_t thread;
	if (pthread_create(&thread, 0, run, (void *)size)) abort();
	for (; !done; usleep(100)) pthread_kill(thread, SIGURG);
	pthread_join(thread, 0);
}
