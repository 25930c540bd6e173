"""How the blocks of a batch are laid out and folded over: on threads, devices, disks and hosts.

Learners see none of it, only `Blocks`. A `Corpus` gives them a `Runner` for one device, a `MeshRunner` for several, or
a `Stream` of either for data on disk.
"""
