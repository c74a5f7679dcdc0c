# Virtual machines on AWS, for `ray up`. Fill in the image, the AMI and the instance profile.
# First run `ray get-auth-token --generate`: the token is copied to every node.
cluster_name: planktonray
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: planktonray:0.1.0
  container_name: planktonray
  pull_before_run: true

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

cluster_synced_files: []

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m7i.xlarge
      ImageId: ami-00000000000000000 # one with Docker and the NVIDIA driver
      IamInstanceProfile: {Name: planktonray-head} # the bucket, and launching workers
  cpu: # for scoring and fitting, which would otherwise start GPU machines
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: c7a.2xlarge
      ImageId: ami-00000000000000000
      IamInstanceProfile: {Name: planktonray-worker}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    docker:
      worker_run_options: [--gpus=all]
    node_config:
      InstanceType: g6.2xlarge
      ImageId: ami-00000000000000000
      IamInstanceProfile: {Name: planktonray-worker} # the bucket

setup_commands: []
head_setup_commands:
  - pip install --user boto3
head_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379
