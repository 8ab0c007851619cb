// Two threads run generated code, which adds to counters that are ARGV[1] bytes apart. ARGV[2] is its name in a JIT map.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __x86_64__
// lock inc qword [rdi]; dec rsi; jnz to the start; ret
static const unsigned char CODE[] = {0xf0, 0x48, 0xff, 0x07, 0x48, 0xff, 0xce, 0x75, 0xf7, 0xc3};
#else
// ldr x2, [x0]; add x2, x2, 1; str x2, [x0]; subs x1, x1, 1; b.ne to the start; ret
static const unsigned CODE[] = {0xf9400002, 0x91000442, 0xf9000002, 0xf1000421, 0x54ffff81, 0xd65f03c0};
#endif

_Alignas(128) long slots[32];
static void (*count)(long *, long);

static void *work(void *slot) {
    count(slot, 60000000);
    return NULL;
}

int main(int argc, char **argv) {
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), name[64];
    count = memcpy(page + 1000, CODE, sizeof CODE);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    __builtin___clear_cache(page, page + 4096);
    snprintf(name, sizeof name, "/tmp/perf-%d.map", getpid());
    FILE *map = argc > 2 ? fopen(name, "wx") : NULL;
    if (map) {
        fprintf(map, "%lx %zx %s\n", (unsigned long)count, sizeof CODE, argv[2]);
        fclose(map);
    }
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, work, &slots[i * atoi(argv[1]) / 8]);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
}
