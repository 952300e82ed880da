"""The run folder, and the pipeline that joins measurement to analysis."""
