"""Running a sweep's jobs, on this machine or on Slurm."""
