"""The pages of the report: figures in, sections of a document out."""
