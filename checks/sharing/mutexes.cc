// False sharing between two locks, whose accesses are all inside libc. With an argument, both threads take one.
#include <mutex>
#include <thread>

#ifdef PADDED
#define APART alignas(128)
#else
#define APART
#endif

struct alignas(128) Locks {
    std::mutex orders;
    APART std::mutex stock;
} locks;

static void work(std::mutex &lock) {
    for (long i = 0; i < 8'000'000; i++)
        std::lock_guard<std::mutex> held(lock);
}

int main(int argc, char **) {
    std::thread first(work, std::ref(locks.orders)), second(work, std::ref(argc > 1 ? locks.orders : locks.stock));
    first.join();
    second.join();
}
