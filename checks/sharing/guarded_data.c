// One lock and the data that it guards, on one line. Padding would only make two lines move instead of one.
#include <pthread.h>
#include <stdatomic.h>

_Alignas(128) struct {
#ifdef SPIN
    atomic_int lock;
#else
    pthread_mutex_t lock;
#endif
    long count, sum, limit;
} account = {.limit = 1000};

static void *work(void *unused) {
    for (long i = 0; i < 6000000; i++) {
#ifdef SPIN
        while (atomic_exchange_explicit(&account.lock, 1, memory_order_acquire))
            while (atomic_load_explicit(&account.lock, memory_order_relaxed)) {}
#else
        pthread_mutex_lock(&account.lock);
#endif
        account.count++;
        account.sum += i % account.limit;
#ifdef SPIN
        atomic_store_explicit(&account.lock, 0, memory_order_release);
#else
        pthread_mutex_unlock(&account.lock);
#endif
    }
    return unused;
}

int main(void) {
    pthread_t other;
    pthread_create(&other, 0, work, 0);
    work(0);
    pthread_join(other, 0);
}
