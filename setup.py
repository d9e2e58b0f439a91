from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="octobert",
    version="0.1.0",
    description="Grounded word learning: name a masked word and point at what it refers to",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=find_packages(include=["modeling_octobert*", "dataset_builder", "grounded_perplexity", "hub_scripts"]),
    package_data={"modeling_octobert": ["pretrained/*"], "grounded_perplexity": ["README.md"]},
    # Lower bounds are the versions that the tests ran on.
    install_requires=[
        "accelerate>=1.16,<2",
        "datasets>=5.2,<6",
        "evaluate>=0.4.6,<0.5",
        "filelock",
        "huggingface_hub>=2.8,<3",
        "inflect>=7.5",
        "numpy>=2.4",
        "pillow>=13.0",
        "psutil",
        "pyarrow>=27.0",
        "safetensors>=0.8",
        "scipy>=1.17",
        "torch>=2.13",
        "tqdm",
        "transformers>=5.27.1,<6",
    ],
    extras_require={
        "test": ["hypothesis", "pytest", "pytest-xdist"],
        "dev": ["build", "hypothesis", "mypy", "pytest", "pytest-xdist", "ruff"],
    },
    entry_points={"console_scripts": ["octobert = hub_scripts.cli:main"]},
)
