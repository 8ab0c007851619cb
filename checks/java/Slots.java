// False sharing between elements deep inside a large, plain long[].
// With an argument, the elements are far apart.
public class Slots {
    static void add(long[] slots, int first) {
        for (int i = 0; i < 20_000; i++) {
            int slot = first + (i & 2);
            slots[slot] += i; // access
            java.lang.invoke.VarHandle.fullFence();
        }
    }

    public static void main(String[] arguments) throws Exception {
        long[] slots = new long[100_000];
        Pair.run(() -> add(slots, 90_000), () -> add(slots, arguments.length > 0 ? 90_064 : 90_001));
    }
}
