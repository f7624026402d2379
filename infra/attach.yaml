AWSTemplateFormatVersion: "2010-09-09"
Description: Attaches one EKS cluster to podless. Deploy it in the cluster's own account and region

Parameters:
  ClusterName:
    Type: String
    AllowedPattern: "[0-9A-Za-z][A-Za-z0-9_-]{0,99}"
    Description: The EKS cluster, whose authentication mode must be API or API_AND_CONFIG_MAP
  Account:
    Type: String
    Default: same
    AllowedValues: [same, other]
    Description: Whether podless is in the same account as the cluster. For another, its functions get a role to assume
  PackagesRoleArn:
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:iam::[0-9]{12}:role/.+)?"
    Description: The podless stack's output of this name. Leave it empty to keep packages out of the cluster
  OperationsRoleArn:
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:iam::[0-9]{12}:role/.+)?"
    Description: The podless stack's output of this name. Leave it empty to keep operations out of the cluster
  UpgradesRoleArn:
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:iam::[0-9]{12}:role/.+)?"
    Description: The podless stack's output of this name. Leave it empty to keep upgrades out of the cluster
  ChartsRoleArn:
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:iam::[0-9]{12}:role/.+)?"
    Description: The podless stack's output of this name. Leave it empty to keep charts out of the cluster
  IngestFunctionArn:
    Type: String
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:lambda:[a-z0-9-]+:[0-9]{12}:function:.+)?"
    Description: >
      The podless stack's output of this name, to subscribe it to the audit log; same account and region only.
      Audit logging must be on already. Leave it empty to rely on scans
  AuditFilterPattern:
    Type: String
    MaxLength: 1024
    Description: The audit events that are delivered. The function filters again, so a wider pattern only costs more
    Default: >-
      { $.stage = "ResponseComplete" && $.verb != "get" && $.verb != "list" && $.verb != "watch" && (
      $.objectRef.resource = "packages" ||
      $.objectRef.resource = "packagebundles" ||
      $.objectRef.resource = "packagebundlecontrollers" ||
      ($.objectRef.resource = "secrets" && $.objectRef.name = "sh.helm.release.v1.*") ||
      ($.objectRef.resource = "secrets" && $.objectRef.namespace = "eksa-packages*") ||
      ($.objectRef.resource = "configmaps" && $.objectRef.namespace = "eksa-packages*") ||
      $.objectRef.resource = "requirements" ||
      $.objectRef.resource = "caches" ||
      $.objectRef.resource = "operations" ||
      $.objectRef.resource = "appdeployments" ||
      $.objectRef.resource = "jobs" ||
      $.objectRef.resource = "upgradeconfigs" ||
      ($.objectRef.resource = "configmaps" && $.objectRef.name = "managed-upgrade-operator-config") ||
      $.objectRef.resource = "charts" ||
      $.objectRef.resource = "chartgroups" ) }

Rules:
  SubscriptionStaysInItsAccount:
    RuleCondition: !Equals [!Ref Account, other]
    Assertions:
      - Assert: !Equals [!Ref IngestFunctionArn, ""]
        AssertDescription: A log subscription cannot invoke a function in another account
  SomeReconcilerIsAttached:
    Assertions:
      - AssertDescription: Give the role of at least one reconciler
        Assert: !Or
          - !Not [!Equals [!Ref PackagesRoleArn, ""]]
          - !Not [!Equals [!Ref OperationsRoleArn, ""]]
          - !Not [!Equals [!Ref UpgradesRoleArn, ""]]
          - !Not [!Equals [!Ref ChartsRoleArn, ""]]

Conditions:
  SameAccount: !Equals [!Ref Account, same]
  OtherAccount: !Equals [!Ref Account, other]
  Audited: !Not [!Equals [!Ref IngestFunctionArn, ""]]
  HasPackages: !Not [!Equals [!Ref PackagesRoleArn, ""]]
  MapsPackages: !And [!Condition SameAccount, !Condition HasPackages]
  HasOperations: !Not [!Equals [!Ref OperationsRoleArn, ""]]
  MapsOperations: !And [!Condition SameAccount, !Condition HasOperations]
  HasUpgrades: !Not [!Equals [!Ref UpgradesRoleArn, ""]]
  MapsUpgrades: !And [!Condition SameAccount, !Condition HasUpgrades]
  HasCharts: !Not [!Equals [!Ref ChartsRoleArn, ""]]
  MapsCharts: !And [!Condition SameAccount, !Condition HasCharts]

Resources:
  # An entry only names a group. The cluster's RBAC says what that group may do.
  PackagesEntry:
    Type: AWS::EKS::AccessEntry
    Condition: MapsPackages
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !Ref PackagesRoleArn
      KubernetesGroups: ["podless:packages"]

  OperationsEntry:
    Type: AWS::EKS::AccessEntry
    Condition: MapsOperations
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !Ref OperationsRoleArn
      KubernetesGroups: ["podless:operations"]

  UpgradesEntry:
    Type: AWS::EKS::AccessEntry
    Condition: MapsUpgrades
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !Ref UpgradesRoleArn
      KubernetesGroups: ["podless:upgrades"]

  ChartsEntry:
    Type: AWS::EKS::AccessEntry
    Condition: MapsCharts
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !Ref ChartsRoleArn
      KubernetesGroups: ["podless:charts"]

  # A registration names one role, so from another account the reconcilers share it, and each other's groups.
  AccessRole:
    Type: AWS::IAM::Role
    Condition: OtherAccount
    Properties:
      # The functions may assume only roles whose ARN goes on with "podless".
      Path: /podless/
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal:
              AWS:
                - !If [HasPackages, !Ref PackagesRoleArn, !Ref AWS::NoValue]
                - !If [HasOperations, !Ref OperationsRoleArn, !Ref AWS::NoValue]
                - !If [HasUpgrades, !Ref UpgradesRoleArn, !Ref AWS::NoValue]
                - !If [HasCharts, !Ref ChartsRoleArn, !Ref AWS::NoValue]
      Policies:
        - PolicyName: cluster
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: eks:DescribeCluster
                Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}

  AccessRoleEntry:
    Type: AWS::EKS::AccessEntry
    Condition: OtherAccount
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt AccessRole.Arn
      KubernetesGroups:
        - !If [HasPackages, "podless:packages", !Ref AWS::NoValue]
        - !If [HasOperations, "podless:operations", !Ref AWS::NoValue]
        - !If [HasUpgrades, "podless:upgrades", !Ref AWS::NoValue]
        - !If [HasCharts, "podless:charts", !Ref AWS::NoValue]

  # The podless stack already lets every EKS log group of its account and region invoke the function.
  AuditSubscription:
    Type: AWS::Logs::SubscriptionFilter
    Condition: Audited
    Properties:
      LogGroupName: !Sub /aws/eks/${ClusterName}/cluster
      FilterPattern: !Ref AuditFilterPattern
      DestinationArn: !Ref IngestFunctionArn

Outputs:
  AccessRoleArn:
    Condition: OtherAccount
    Description: The role to register the cluster with
    Value: !GetAtt AccessRole.Arn
