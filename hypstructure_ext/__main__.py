"""`python -m hypstructure_ext` says which back ends work here, and why the others do not."""

from . import backend_report

if __name__ == "__main__":
    for name, status in backend_report().items():
        print(f"{name:8}{status}")
