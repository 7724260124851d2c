"""fdt-bench."""
