"""The reads that the driver makes, each as its method, its request and the type of its reply."""

from typing import Any

from fabricmgr_adapters.nmxc.connection import GATEWAY_ID
from fabricmgr_adapters.schema import nmx_c_pb2 as pb

FROM_US: dict[str, Any] = {"gateway_id": GATEWAY_ID, "context": pb.Context()}

PARTITIONS = ("GetPartitionInfoList", pb.GetPartitionInfoListRequest(**FROM_US), pb.GetPartitionInfoListResponse)
PROPERTIES = ("GetDomainProperties", pb.GetDomainPropertiesRequest(**FROM_US), pb.DomainProperties)
STATE = ("GetDomainStateInfo", pb.GetDomainStateInfoRequest(**FROM_US), pb.DomainStateInfo)
TRAYS = ("GetComputeNodeInfoList", pb.GetComputeNodeInfoListRequest(**FROM_US), pb.GetComputeNodeInfoListResponse)
GPUS = ("GetGpuInfoList", pb.GetGpuInfoListRequest(attr=pb.NMX_GPU_ATTR_ALL, **FROM_US), pb.GetGpuInfoListResponse)
