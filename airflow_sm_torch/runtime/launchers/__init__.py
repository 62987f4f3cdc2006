"""The launchers (torchrun, plain, MPI and Ray), which number the ranks and connect the nodes."""
