import os
import sys

print(f"rank {os.environ['RANK']} of the {os.environ['STAGE']} run got {' '.join(sys.argv[1:])}")
