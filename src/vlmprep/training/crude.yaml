# Energon passes every member of a sample on undecoded. This serves datasets that have no such file.
__module__: megatron.energon
__class__: CrudeWebdataset
