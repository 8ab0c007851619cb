// A store, some arithmetic and a full fence, which clang compiles to `mfence`: an instruction with no address.
#include <pthread.h>
#include <stdatomic.h>

#ifdef PADDED
#define APART _Alignas(128)
#else
#define APART
#endif

_Alignas(128) struct { atomic_long reader; APART atomic_long writer; } epochs;

static void *announce(void *epoch) {
    unsigned long state = 1;
    for (long i = 0; i < 20000000; i++) {
        atomic_store_explicit((atomic_long *)epoch, state, memory_order_relaxed);
#pragma GCC unroll 5
        for (int step = 0; step < 5; step++) state = state * 5 + (state >> 29);
        __asm__ volatile("" : "+r"(state) : : "memory");
        atomic_thread_fence(memory_order_seq_cst);
    }
    return 0;
}

int main(void) {
    pthread_t other;
    pthread_create(&other, 0, announce, &epochs.writer);
    announce(&epochs.reader);
    pthread_join(other, 0);
}
