// A transposition reads `source` by columns. Its twin does so too, but in tiles whose lines stay in L1.
#include <algorithm>

constexpr int SIDE = 2200;
#ifdef FIXED
constexpr int TILE = 40;
#else
constexpr int TILE = SIDE;
#endif

double source[SIDE][SIDE], target[SIDE][SIDE];

[[gnu::noinline]] static void transpose(double scale) {
    for (int top = 0; top < SIDE; top += TILE)
        for (int left = 0; left < SIDE; left += TILE)
            for (int row = top; row < top + TILE; row++)
                for (int column = left; column < left + TILE; column++) target[row][column] = scale * source[column][row];
}

int main() {
    for (auto &row : source) std::fill(row, row + SIDE, 1);
    for (int pass = 0; pass < 20; pass++) transpose(pass);
    return target[1][2] < 0;
}
