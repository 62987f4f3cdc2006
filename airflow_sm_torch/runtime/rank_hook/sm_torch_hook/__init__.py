"""What runs inside a rank. It fails silently, and adds no collective and no wait for a device.

In a rank this is a package of its own, which can import nothing else of the runtime.
"""

# A pipe for the exceptions of the rank's own process.
DESCRIPTOR_VARIABLE = "SM_TORCH_NOTES_FD"
# A named pipe for all other notes, from that process and from those below it.
PATH_VARIABLE = "SM_TORCH_NOTES"
