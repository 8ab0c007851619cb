// A walk along a linked list whose nodes lie in random order, for `mem`. It has one thread and no twin.
public class Chase {
    static class Node { Node next; long weight, a, b, c, d; }

    static long walk(Node node) {
        long sum = 0;
        for (int i = 0; i < 100_000; i++) {
            sum += node.weight; // access
            node = node.next; // access
        }
        last = node;
        return sum;
    }

    static Node last;

    public static void main(String[] arguments) {
        Node[] nodes = new Node[Integer.getInteger("nodes", 1 << 20)];
        for (int i = 0; i < nodes.length; i++) nodes[i] = new Node();
        // A step of this form visits every node once before it comes back.
        for (int i = 0; i < nodes.length; i++) nodes[i].next = nodes[(i * 1_664_525 + 12_345) & (nodes.length - 1)];
        last = nodes[0];
        long sum = 0, end = System.nanoTime() + Long.getLong("millis", 700) * 1_000_000;
        while (System.nanoTime() < end) sum += walk(last);
        System.exit(sum == 0 && nodes[0].next != null ? 0 : 1);
    }
}
