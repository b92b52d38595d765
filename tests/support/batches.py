import torch

from earful.kernels.packing import Geometry, Packing, build_index

GEOMETRY = Geometry(hop=160, stride=8)
DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


def packing_of(lengths, spare_rows=0, device="cpu", geometry=GEOMETRY):
    rows = sum(map(geometry.cost, lengths)) + spare_rows
    return Packing(torch.from_numpy(build_index(lengths, geometry, rows)).to(device), rows, geometry)
