import os
import sys

print(f"rank {os.environ['RANK']} of {os.environ['WORLD_SIZE']} got {' '.join(sys.argv[1:])}")
