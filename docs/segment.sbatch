#!/bin/bash
# Segments a folder of scans in eight tasks: sbatch segment.sbatch SCANS OUT
# Submit it again after a time-out; finished cases are skipped.
#SBATCH --array=1-8
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=01:00:00

export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
exec neurobundles run hippocampus --input "$1" --output_dir "$2" --part slurm
