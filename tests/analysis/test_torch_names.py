import torch

from gradrepair.analysis.torch_names import MAKE_A_NEW_TENSOR


def test_pytorch_declares_none_of_the_operations_that_make_a_new_tensor_a_view():
    operations = [getattr(torch.ops.aten, name) for name in MAKE_A_NEW_TENSOR if hasattr(torch.ops.aten, name)]
    schemas = [getattr(operation, overload)._schema for operation in operations for overload in operation.overloads()]
    views = [each.name for each in schemas for out in each.returns if out.alias_info and not out.alias_info.is_write]
    assert len(operations) > 200
    assert views == []
