"""The part of a sweep folder that trainers read and write, on a file system or on S3."""
