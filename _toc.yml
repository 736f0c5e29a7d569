format: jb-book
root: book/intro
parts:
  - caption: The book
    chapters:
      - file: book/parts/representations
        sections:
          - file: notebooks/icl_manifolds
          - file: notebooks/identifiability
          - file: notebooks/conjuring
      - file: book/parts/graphs
        sections:
          - file: notebooks/bfts
          - file: notebooks/astgi
          - file: notebooks/resfl
      - file: book/parts/attacks
        sections:
          - file: notebooks/igsa
          - file: notebooks/weightwatch
          - file: notebooks/chatinject
      - file: book/parts/values
        sections:
          - file: notebooks/clash
          - file: notebooks/carb
          - file: notebooks/capo
      - file: book/parts/smaller
        sections:
          - file: notebooks/rd3
          - file: notebooks/compodistill
          - file: notebooks/pclr
      - file: book/parts/robots
        sections:
          - file: notebooks/mac
          - file: notebooks/morphology
          - file: notebooks/clap
          - file: notebooks/partx
  - caption: The guide
    chapters:
      - file: book/guide/running
      - file: book/guide/data
      - file: book/guide/library
        sections:
          - file: book/guide/flower
      - file: book/guide/speed
      - file: book/guide/writing
