# From the root of a checkout: conda env create -f environment.yml && conda activate iclr26
name: iclr26
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pytorch-cpu=2.13.0  # pytorch-gpu for CUDA
  - transformers>=5.15
  - diffusers>=0.39
  - pytorch_geometric>=2.6
  - h5py>=3.11
  - numba>=0.61
  - trimesh>=4.4
  - numpy>=2.1
  - scipy>=1.15
  - pandas>=2.2
  - scikit-learn>=1.6
  - matplotlib-base>=3.10
  - ipywidgets>=7.7
  - jupyter-book>=1.0.4,<2
  - jupytext>=1.16
  - papermill>=2.6
  - nbval>=0.11
  - pip
  - pip:
      - --editable .[all]
