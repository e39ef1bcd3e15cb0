# Set up with `pip install pre-commit && pre-commit install`.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix
        language: python
        additional_dependencies: [ruff]
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: ruff format
        language: python
        additional_dependencies: [ruff]
        types_or: [python, markdown]
      - id: clang-format
        name: clang-format, on the changed lines
        entry: git-clang-format --staged --extensions h,cpp,cuh --
        language: python
        additional_dependencies: [clang-format==23.*]
        files: \.(h|cpp|cuh)$
        require_serial: true
