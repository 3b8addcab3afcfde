#!/bin/bash
# Serves one model from two nodes of four GPUs: a tensor split inside each node,
# and a pipeline between them.
#
#   export HEDDLE_API_KEY=...
#   sbatch serve.sbatch /shared/models/model.gguf
#
#SBATCH --job-name=heddle
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
set -euo pipefail
model=${1:?give the path of a GGUF file that every node can read}
: "${HEDDLE_API_KEY:?set the key that clients must send}"

# Load the site's MPI, for example with "module load openmpi". The --mpi option of
# srun must suit it: pmix for Open MPI, and usually pmi2 for MPICH. With both kinds
# installed, set HEDDLE_MPI_LIBRARY too.
echo "rank 0 will listen on $(hostname):8080"
srun --mpi=pmix --kill-on-bad-exit=1 --distribution=block --cpus-per-task="$SLURM_CPUS_PER_TASK" \
	heddle serve --mpi -m "$model" --device cuda \
	--split-mode tensor --pipeline-stages "$SLURM_JOB_NUM_NODES" \
	--host 0.0.0.0 --port 8080
