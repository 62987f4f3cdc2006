import sys
import time

size = int(sys.argv[1])
rows = [[float(row + column) for column in range(size)] for row in range(size)]
for _ in range(5):
    start = time.perf_counter()
    product = [[sum(map(float.__mul__, row, column)) for column in zip(*rows, strict=True)] for row in rows]
    print(f"{len(product)} rows, elapsed: {(time.perf_counter() - start) * 1000:.2f} ms")
