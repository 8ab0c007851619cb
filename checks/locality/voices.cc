// Each voice is exactly 4 KiB, so the `phase` of all 48 falls in one set.
#include <array>
#include <memory>

struct Voice {
    unsigned phase = 0, pitch = 3;
#ifdef FIXED
    float wave[1022 + 16];
#else
    float wave[1022];
#endif
};

using Voices = std::array<Voice, 48>;

[[gnu::noinline]] static void advance(Voices &voices) {
    for (Voice &voice : voices) voice.phase += voice.pitch;
}

int main() {
    auto voices = std::make_unique<Voices>();
    for (int frame = 0; frame < 4'000'000; frame++) advance(*voices);
    return voices->back().phase == 1;
}
