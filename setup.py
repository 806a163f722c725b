from setuptools import find_packages, setup

# Presets and samples lie beside the package in a clone, and inside it once installed.
SHIPPED = {"uer.models": "models", "uer.corpora": "corpora"}

setup(
    packages=[*find_packages(include=["uer", "uer.*"]), *SHIPPED],
    package_dir=SHIPPED,
    package_data={"uer.models": ["*/*.json"], "uer.corpora": ["*"]},
    include_package_data=False,
)
