"""Measuring a model's gradients in each cell, with their twins, bias and cost."""
