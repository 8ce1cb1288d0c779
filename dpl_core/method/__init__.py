"""The paper's equations and the metrics, as functions of tensors."""
