// An OpenMP loop whose iterations are dealt out one at a time. The twin gives each thread a half.
#include <stdlib.h>

enum { COUNT = 16384 };

#ifdef PADDED
#define CHUNK (COUNT / 2)
#else
#define CHUNK 1
#endif

int main(void) {
    double *levels = calloc(COUNT, sizeof *levels);
#pragma omp parallel num_threads(2)
    for (int round = 0; round < 25000; round++) {
#pragma omp for schedule(static, CHUNK) nowait
        for (int i = 0; i < COUNT; i++) levels[i] = levels[i] * 0.5 + i;
    }
    return levels[1] < 0;
}
