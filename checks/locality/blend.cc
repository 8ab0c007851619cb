// Two large images are blended in order, and every byte is used.
#include <algorithm>
#include <vector>

int main() {
    std::vector<float> front(8'000'000, 1), back(8'000'000, 2);
    for (int pass = 0; pass < 70; pass++) {
        auto mix = [pass](float one, float other) { return one * 0.5f + other * pass; };
        std::transform(front.begin(), front.end(), back.begin(), front.begin(), mix);
    }
    return front[7] < 0;
}
