#!/bin/bash
# Submit it with `sbatch`, and see the whole job with `supervisor status`, on any machine.
# Each task does one share of the job's parts. To do what is missing, submit it again, with any number of tasks.
#SBATCH --job-name=JOB_NAME
#SBATCH --array=0-15
#SBATCH --cpus-per-task=1
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# With workers = "auto", a task uses all of its CPUs. Add your --partition and --mem above.
exec COMMAND --share auto
