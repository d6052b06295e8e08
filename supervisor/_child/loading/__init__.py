"""The workers' side of `supervisor.data`. Only this and `_data` import torch.

`loader_worker` has what they are called with. It makes a batch by `fetching`, which the program may also do itself.
"""
